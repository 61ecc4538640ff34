apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: ripplekg-worker
spec:
  replicas: 3
  serviceName: ripplekg
  selector:
    matchLabels: {app.kubernetes.io/name: ripplekg, app.kubernetes.io/component: worker}
  template:
    metadata:
      labels: {app.kubernetes.io/name: ripplekg, app.kubernetes.io/component: worker}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false  # they would be variables named RIPPLEKG_*
      terminationGracePeriodSeconds: 15
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      initContainers:
        - name: wait-for-home
          image: ripplekg
          command:
            - sh
            - -c
            - until [ -w /data/home ]; do echo "user 10001 cannot write to the home, see own-home.yml"; sleep 5; done
          resources:
            requests: {cpu: 10m, memory: 16Mi}
            limits: {memory: 64Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: home, mountPath: /data/home}
      containers:
        - name: worker
          image: ripplekg
          args: [worker]
          envFrom:
            - configMapRef: {name: ripplekg}
            - secretRef: {name: ripplekg, optional: true}
          ports:
            - {name: http, containerPort: 9464}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            failureThreshold: 30
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
            failureThreshold: 30
          resources:
            requests: {cpu: "1", memory: 2Gi}
            limits: {memory: 4Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: home, mountPath: /data/home}
            - {name: own, mountPath: /data/home/stores, subPath: stores}
            - {name: own, mountPath: /data/cache, subPath: cache}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: home, persistentVolumeClaim: {claimName: ripplekg-home}}
        - {name: tmp, emptyDir: {}}
  volumeClaimTemplates:
    - metadata: {name: own}
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 50Gi}
