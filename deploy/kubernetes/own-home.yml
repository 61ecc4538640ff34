# Gives the shared home to user 10001, since `fsGroup` often does not apply to a ReadWriteMany volume.
# It runs as root, so it stands apart from the other manifests, which meet the `restricted` standard.
apiVersion: batch/v1
kind: Job
metadata:
  name: ripplekg-own-home
spec:
  ttlSecondsAfterFinished: 3600
  template:
    spec:
      automountServiceAccountToken: false
      restartPolicy: Never
      containers:
        - name: chown
          image: busybox:1.37
          command: [chown, "10001:10001", /data/home]
          securityContext:
            runAsUser: 0
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL], add: [CHOWN]}
            seccompProfile: {type: RuntimeDefault}
          volumeMounts:
            - {name: home, mountPath: /data/home}
      volumes:
        - {name: home, persistentVolumeClaim: {claimName: ripplekg-home}}
