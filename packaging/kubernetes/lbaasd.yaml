# `lbaasd kubernetes` in a cluster. Set the Deployment's image and --subnet. docs/kubernetes.md has the other steps.
apiVersion: v1
kind: Namespace
metadata:
  name: lbaasd
  labels: {pod-security.kubernetes.io/enforce: restricted}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: lbaasd, namespace: lbaasd}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: lbaasd-services}
rules:
  # `patch` is for the finalizer.
  - {apiGroups: [""], resources: [services], verbs: [get, list, watch, patch]}
  - {apiGroups: [""], resources: [services/status], verbs: [patch]}
  - {apiGroups: [""], resources: [nodes], verbs: [list, watch]}
  - {apiGroups: [discovery.k8s.io], resources: [endpointslices], verbs: [list, watch]}
  - {apiGroups: [""], resources: [events], verbs: [create]}
  # Its uid identifies the cluster.
  - {apiGroups: [""], resources: [namespaces], resourceNames: [kube-system], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: lbaasd-services}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: lbaasd-services}
subjects: [{kind: ServiceAccount, name: lbaasd, namespace: lbaasd}]
---
# Services work without this role. Delete its binding if you use no Gateway, since it reads Secrets.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: lbaasd-gateways}
rules:
  - {apiGroups: [""], resources: [namespaces, secrets], verbs: [list, watch]}
  - {apiGroups: [gateway.networking.k8s.io], resources: [gateways], verbs: [get, list, watch, patch]}
  - apiGroups: [gateway.networking.k8s.io]
    resources: [gatewayclasses, httproutes, grpcroutes, tlsroutes, referencegrants]
    verbs: [list, watch]
  - apiGroups: [gateway.networking.k8s.io]
    resources: [gatewayclasses/status, gateways/status, httproutes/status, grpcroutes/status, tlsroutes/status]
    verbs: [patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: lbaasd-gateways}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: lbaasd-gateways}
subjects: [{kind: ServiceAccount, name: lbaasd, namespace: lbaasd}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: lbaasd-lease, namespace: kube-system}
rules:
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [lbaasd], verbs: [get, create, update]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: lbaasd-lease, namespace: kube-system}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: lbaasd-lease}
subjects: [{kind: ServiceAccount, name: lbaasd, namespace: lbaasd}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: lbaasd, namespace: lbaasd}
spec:
  # One leads, and the other takes over.
  replicas: 2
  selector: {matchLabels: {app: lbaasd}}
  template:
    metadata: {labels: {app: lbaasd}}
    spec:
      serviceAccountName: lbaasd
      securityContext: {runAsNonRoot: true, runAsUser: 65534, seccompProfile: {type: RuntimeDefault}}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector: {matchLabels: {app: lbaasd}}
      containers:
        - name: lbaasd
          image: lbaasd
          args: [kubernetes, --subnet=lan]
          envFrom: [{secretRef: {name: lbaasd-credential}}]
          volumeMounts: [{name: ca, mountPath: /etc/lbaasd, readOnly: true}]
          resources: {requests: {cpu: 10m, memory: 64Mi}}
          securityContext: {allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: {drop: [ALL]}}
      volumes: [{name: ca, configMap: {name: lbaasd-ca, optional: true}}]
