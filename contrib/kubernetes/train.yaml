# Trains through Weir on two pods that add for each other. The image has weir, PyTorch, pyweir and
# train.py. For more pods, change completions, parallelism and --nnodes alike.
# NOT RUN ON A CLUSTER: docs/start/deploy-training.md says what has been tested instead.
apiVersion: v1
kind: Service
metadata:
  name: train
spec:
  # Gives the first pod the name train-0.train.
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {app: train}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: train
spec:
  completionMode: Indexed
  completions: 2
  parallelism: 2
  # One failed rank ends the run, so restarting just its pod would not help.
  backoffLimit: 0
  template:
    metadata:
      labels: {app: train}
    spec:
      subdomain: train
      restartPolicy: Never
      automountServiceAccountToken: false
      containers:
        - name: train
          image: registry.example/train
          # For weir run, which attaches to the pod's own interface.
          securityContext: {privileged: true}
          command:
            - weir
            - run
            - --
            - torchrun
            - --nnodes=2
            - --nproc_per_node=1
            - --node_rank=$(JOB_COMPLETION_INDEX)
            - --master_addr=train-0.train
            - train.py
          env:
            - name: JOB_UID
              valueFrom:
                fieldRef:
                  fieldPath: metadata.labels['batch.kubernetes.io/controller-uid']
            - {name: WEIR_JOB, value: vision/$(JOB_UID)}
            # To add a box, give its own address. Behind a Service, pods could reach different boxes.
            # - {name: WEIR_ADDR, value: 10.0.0.1}
            - {name: WEIR_KEY_FILE, value: /etc/weir/vision.key}
            - {name: WEIR_FALLBACK, value: "0"}
            - {name: GLOO_SOCKET_IFNAME, value: eth0}
          volumeMounts:
            - {name: key, mountPath: /etc/weir, readOnly: true}
      volumes:
        - name: key
          secret:
            secretName: weir-keys
            defaultMode: 0400
            items:
              - {key: vision.key, path: vision.key}
