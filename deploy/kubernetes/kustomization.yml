# Set the broker and the images, then:  kubectl apply -k deploy/kubernetes
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [shared.yml, worker.yml, trainer.yml]
configMapGenerator:
  - name: ripplekg
    literals:
      - RIPPLEKG_BROKER=kafka:9092
      - RIPPLEKG_HTTP_HOST=0.0.0.0
images:
  - {name: ripplekg, newName: ripplekg, newTag: 0.2.0}
  - {name: ripplekg-trainer, newName: ripplekg-trainer, newTag: 0.2.0}
