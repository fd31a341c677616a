# A KubeRay job on two GPU workers. It has not been run on a Kubernetes cluster.
# It needs an image with "thoraxrl[jobs]" installed, a ReadWriteMany claim named xray that holds the data,
# and a secret named ray-token. The ConfigMap stops the head from probing cloud metadata addresses.
apiVersion: v1
kind: ConfigMap
metadata: {name: ray-quiet}
data: {ray_bootstrap_config.yaml: "{}"}
---
apiVersion: ray.io/v1
kind: RayJob
metadata: {name: thoraxrl}
spec:
  entrypoint: thoraxrl train classify /xray/nih --out /xray/runs/nih --preset gpu --learners 2 --resume
  shutdownAfterJobFinishes: true
  backoffLimit: 2 # With --resume, a new attempt goes on from the last checkpoint.
  submitterPodTemplate:
    spec:
      restartPolicy: Never
      containers:
        - name: submitter
          image: &image YOUR-IMAGE
          env: &env
            - {name: RAY_USAGE_STATS_ENABLED, value: "0"}
            - {name: RAY_USAGE_STATS_REPORT_URL, value: "off:"}
            - {name: RAY_AUTH_TOKEN, valueFrom: {secretKeyRef: {name: ray-token, key: token}}}
            - {name: THORAXRL_CACHE, value: /xray/cache}
            - {name: HF_HOME, value: /xray/huggingface}
  rayClusterSpec:
    rayVersion: "2.61.0"
    headGroupSpec:
      rayStartParams: {num-cpus: "0"}
      template:
        spec:
          containers:
            - name: head
              image: *image
              env: *env
              resources: {limits: {cpu: 4, memory: 16Gi}}
              volumeMounts:
                - &xray {name: xray, mountPath: /xray}
                - {name: quiet, mountPath: /home/ray/ray_bootstrap_config.yaml, subPath: ray_bootstrap_config.yaml}
          volumes:
            - &claim {name: xray, persistentVolumeClaim: {claimName: xray}}
            - {name: quiet, configMap: {name: ray-quiet}}
    workerGroupSpecs:
      - groupName: gpu
        replicas: 2
        rayStartParams: {}
        template:
          spec:
            containers:
              - name: worker
                image: *image
                env: *env
                resources: {limits: {cpu: 8, memory: 48Gi, nvidia.com/gpu: 1}}
                volumeMounts: [*xray]
            volumes: [*claim]
