# One study as a KubeRay RayJob. It needs KubeRay 1.5.1 or later, and a ReadWriteMany claim called `studies` that
# holds the study file, its plug-ins and its data. Fill in every REPLACE, then: kubectl apply -f deploy/rayjob.yaml
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: fairtrial
spec:
  entrypoint: >-
    fairtrial run /studies/REPLACE.yaml --out /studies/runs/REPLACE --address auto
    --set resources.gpus=1 --set resources.cpus=7 --set resources.at_once=8
  # After a lost head, a new cluster resumes the study.
  backoffLimit: 3
  shutdownAfterJobFinishes: true
  rayClusterSpec:
    rayVersion: "2.61.0"
    enableInTreeAutoscaling: true
    authOptions:
      mode: token
    headGroupSpec:
      serviceType: ClusterIP
      rayStartParams:
        num-cpus: "0"
      template:
        spec:
          containers:
            - name: head
              # Built from deploy/Dockerfile.
              image: &image REPLACE/fairtrial:0.2.0
              # Optional: PGPASSWORD, MLFLOW_TRACKING_TOKEN, AWS keys.
              envFrom: &secrets
                - secretRef: {name: fairtrial, optional: true}
              # The cache of decoded images needs a disk of the node's own.
              env: &variables
                - {name: FAIRTRIAL_CACHE, value: /cache}
                - {name: FAIRTRIAL_CACHE_GB, value: "20"}
              resources:
                limits: {cpu: "4", memory: 16Gi, ephemeral-storage: 80Gi}
              volumeMounts: &mounts
                - {name: studies, mountPath: /studies}
                - {name: cache, mountPath: /cache}
          volumes: &volumes
            - name: studies
              persistentVolumeClaim: {claimName: studies}
            - name: cache
              emptyDir: {}
    workerGroupSpecs:
      - groupName: gpu
        replicas: 0
        minReplicas: 0
        maxReplicas: 8
        rayStartParams: {}
        template:
          spec:
            containers:
              - name: worker
                image: *image
                envFrom: *secrets
                env: *variables
                resources:
                  limits: {cpu: "7", memory: 28Gi, ephemeral-storage: 80Gi, nvidia.com/gpu: "1"}
                volumeMounts: *mounts
            volumes: *volumes
