# For the Dask operator. See docs/clusters.md for the image and the two secrets.
apiVersion: kubernetes.dask.org/v1
kind: DaskCluster
metadata:
  name: somvoc
spec:
  worker:
    replicas: 8
    spec:
      securityContext: &user {runAsNonRoot: true, runAsUser: 1000, fsGroup: 1000}
      volumes: &volumes [{name: tls, secret: {secretName: somvoc-tls}}]
      containers:
        - name: worker
          image: somvoc-dask
          args: [dask, worker, "tls://somvoc-scheduler:8786", --name, $(DASK_WORKER_NAME),
                 --nthreads, "1", --no-dashboard, --dashboard-address, "127.0.0.1:0"]
          envFrom: [{secretRef: {name: somvoc-s3}}]
          volumeMounts: &mounts [{name: tls, mountPath: /tls, readOnly: true}]
          resources: {requests: {cpu: "1", memory: 2Gi}, limits: {memory: 4Gi}}
  scheduler:
    spec:
      securityContext: *user
      volumes: *volumes
      containers:
        - name: scheduler
          image: somvoc-dask
          args: [dask, scheduler, --protocol, tls, --no-dashboard, --dashboard-address, "127.0.0.1:8787"]
          ports: [{name: tcp-comm, containerPort: 8786, protocol: TCP}]
          readinessProbe: {tcpSocket: {port: tcp-comm}}
          volumeMounts: *mounts
    service:
      type: ClusterIP
      selector: {dask.org/cluster-name: somvoc, dask.org/component: scheduler}
      ports: [{name: tcp-comm, port: 8786, targetPort: tcp-comm, protocol: TCP}]
