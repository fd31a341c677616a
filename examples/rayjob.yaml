# A KubeRay job whose GPU workers scale up from none. Its nodes share no disk. docs/cloud.md walks through it.
# It fits the schema of KubeRay 1.7, and has not been run on Kubernetes.
# It needs an image built from examples/Dockerfile, and two secrets:
#   ray-token, with the key auth_token, and xray-store, with the store's AWS_* variables.
apiVersion: v1
kind: ConfigMap # With this file in its home, the head does not probe cloud metadata addresses.
metadata: {name: ray-quiet}
data: {ray_bootstrap_config.yaml: "{}"}
---
apiVersion: ray.io/v1
kind: RayJob
metadata: {name: thoraxrl}
spec:
  entrypoint: thoraxrl train classify s3://YOUR-BUCKET/nih --out s3://YOUR-BUCKET/runs/nih --learners 2 --resume
  shutdownAfterJobFinishes: true
  backoffLimit: 2 # With --resume, a new attempt goes on from the last checkpoint.
  rayClusterSpec:
    rayVersion: "2.61.0"
    authOptions: {mode: token, secretName: ray-token} # KubeRay gives the token to every pod, and to the submitter.
    enableInTreeAutoscaling: true
    autoscalerOptions: {version: v2, idleTimeoutSeconds: 600}
    headGroupSpec:
      rayStartParams: {num-cpus: "0"}
      template:
        spec:
          containers:
            - name: head
              image: &image YOUR-IMAGE
              envFrom: &store [{secretRef: {name: xray-store}}]
              resources: {limits: {cpu: 4, memory: 16Gi}}
              volumeMounts:
                - {name: quiet, mountPath: /home/ray/ray_bootstrap_config.yaml, subPath: ray_bootstrap_config.yaml}
          volumes: [{name: quiet, configMap: {name: ray-quiet}}]
    workerGroupSpecs:
      - groupName: gpu
        replicas: 0
        minReplicas: 0
        maxReplicas: 4
        rayStartParams: {}
        template:
          spec:
            containers:
              - name: worker
                image: *image
                envFrom: *store
                resources: {limits: {cpu: 8, memory: 48Gi, nvidia.com/gpu: 1}}
