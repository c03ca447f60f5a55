# Stock TF Serving on a work directory's models. It needs a PersistentVolumeClaim named
# backwords-work that holds the work directory, readable by user 65534 from every replica's node.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: backwords
spec:
  replicas: 1
  selector:
    matchLabels: {app: backwords}
  template:
    metadata:
      labels: {app: backwords}
    spec:
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65534
      containers:
        - name: serving
          image: tensorflow/serving:2.20.0
          command: [tensorflow_model_server]
          args:
            - --port=8500
            - --rest_api_port=8501
            - --model_config_file=/models/models.config
            - --model_config_file_poll_wait_seconds=60
            - --enable_batching=true
            - --batching_parameters_file=/models/batching.config
            - --enable_grpc_healthcheck_service=true
          ports:
            - {name: grpc, containerPort: 8500}
            - {name: rest, containerPort: 8501}
          # TF Serving opens its ports only when the models are loaded and warm.
          startupProbe:
            grpc: {port: 8500}
            periodSeconds: 5
            failureThreshold: 120
          readinessProbe:
            grpc: {port: 8500}
            timeoutSeconds: 5
          lifecycle:
            preStop: # TF Serving does not drain, so the Service must stop sending first
              exec:
                command: [sleep, "10"]
          resources:
            requests: {cpu: "2", memory: 2Gi} # two versions are in memory during a change
          securityContext:
            allowPrivilegeEscalation: false
            capabilities:
              drop: [ALL]
          volumeMounts:
            - {name: work, mountPath: /models, subPath: serving, readOnly: true}
      volumes:
        - name: work
          persistentVolumeClaim: {claimName: backwords-work, readOnly: true}
---
apiVersion: v1
kind: Service
metadata:
  name: backwords
spec:
  selector: {app: backwords}
  ports:
    - {name: grpc, port: 8500, targetPort: grpc}
    - {name: rest, port: 8501, targetPort: rest}
