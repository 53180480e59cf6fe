# A burn-in of every node with the label jetgauge-burn-in=enabled, all at once. See docs/burn-in.md.
apiVersion: v1
kind: Namespace
metadata:
  name: jetgauge
  labels:
    pod-security.kubernetes.io/enforce: privileged # the only level that admits host paths and the host's network
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: jetgauge-burn-in
  namespace: jetgauge
spec:
  accessModes: [ReadWriteMany] # every node writes to it, so it needs a storage class such as NFS's
  resources:
    requests: {storage: 1Gi}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: jetgauge-burn-in
  namespace: jetgauge
spec:
  completions: 3 # both are the number of nodes with the label
  parallelism: 3
  completionMode: Indexed
  backoffLimitPerIndex: 0 # a board that fails is not tried again, and stops no other
  activeDeadlineSeconds: 1200 # twice the profile, after which a board that hangs is given up
  template:
    metadata:
      labels: {app.kubernetes.io/name: jetgauge-burn-in}
    spec:
      restartPolicy: Never
      nodeSelector: {jetgauge-burn-in: enabled}
      affinity:
        podAntiAffinity: # one pod for each node
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels: {app.kubernetes.io/name: jetgauge-burn-in}
      tolerations:
        - {operator: Exists, effect: NoSchedule} # GPU nodes are often tainted, and new ones cordoned
      runtimeClassName: nvidia
      hostNetwork: true # for the node's host name, and the figures of its exporter
      automountServiceAccountToken: false
      enableServiceLinks: false
      containers:
        - name: load
          image: jetgauge-loadgen:jetpack6
          imagePullPolicy: Never # until you name a registry of your own above
          args: [accept, --output, /results/$(NODE_NAME).csv]
          env:
            - name: NODE_NAME
              valueFrom:
                fieldRef: {fieldPath: spec.nodeName}
          securityContext:
            privileged: false
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
          volumeMounts:
            - {name: results, mountPath: /results}
            - {name: cache, mountPath: /cache}
            - {name: scratch, mountPath: /tmp}
            - {name: device-tree, mountPath: /host/sys/firmware/devicetree/base, readOnly: true}
            - {name: release, mountPath: /host/etc/nv_tegra_release, readOnly: true}
            - {name: power-modes, mountPath: /host/etc/nvpmodel.conf, readOnly: true}
            - {name: power-mode, mountPath: /host/var/lib/nvpmodel, readOnly: true}
      volumes:
        - {name: results, persistentVolumeClaim: {claimName: jetgauge-burn-in}}
        - {name: cache, emptyDir: {}}
        - {name: scratch, emptyDir: {}}
        # With a type, a missing path is an error and not a new folder on the node.
        - {name: device-tree, hostPath: {path: /sys/firmware/devicetree/base, type: Directory}}
        - {name: release, hostPath: {path: /etc/nv_tegra_release, type: File}}
        - {name: power-modes, hostPath: {path: /etc/nvpmodel.conf, type: File}}
        - {name: power-mode, hostPath: {path: /var/lib/nvpmodel, type: Directory}}
