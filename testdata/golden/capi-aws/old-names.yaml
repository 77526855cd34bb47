--- # 05-identity.yaml
apiVersion: infrastructure.cluster.x-k8s.io/v1beta2
kind: AWSClusterControllerIdentity
metadata:
  name: default
spec:
  allowedNamespaces:
    selector:
      matchLabels:
        provisioner/cluster-namespace: "true"
--- # 10-cluster.yaml
apiVersion: v1
kind: Namespace
metadata:
  labels:
    provisioner/cluster-namespace: "true"
  name: openshift-cluster-api-guests
---
apiVersion: infrastructure.cluster.x-k8s.io/v1beta2
kind: AWSCluster
metadata:
  labels:
    cluster.x-k8s.io/cluster-name: demo-x7k2p
  name: demo-x7k2p
  namespace: openshift-cluster-api-guests
spec:
  additionalTags:
    kubernetes.io/cluster/demo-x7k2p: owned
  controlPlaneLoadBalancer:
    additionalListeners:
    - healthCheck:
        intervalSeconds: 10
        path: /healthz
        port: "22623"
        protocol: HTTPS
        thresholdCount: 2
        timeoutSeconds: 10
        unhealthyThresholdCount: 2
      port: 22623
      protocol: TCP
    crossZoneLoadBalancing: true
    dnsResolutionCheck: None
    healthCheck:
      intervalSeconds: 10
      thresholdCount: 2
      timeoutSeconds: 10
      unhealthyThresholdCount: 2
    healthCheckProtocol: HTTPS
    ingressRules:
    - cidrBlocks:
      - 0.0.0.0/0
      description: Load balancer listener
      fromPort: 6443
      protocol: tcp
      toPort: 6443
    - cidrBlocks:
      - 10.0.0.0/16
      description: Load balancer listener
      fromPort: 22623
      protocol: tcp
      toPort: 22623
    loadBalancerType: nlb
    name: demo-x7k2p-int
    scheme: internal
  identityRef:
    kind: AWSClusterControllerIdentity
    name: default
  network:
    cni: {}
    nodePortIngressRuleCidrBlocks:
    - 10.0.0.0/16
    subnets:
    - availabilityZone: us-east-1a
      cidrBlock: 10.0.0.0/17
      id: demo-x7k2p-private-us-east-1a
      isPublic: false
      tags:
        Name: demo-x7k2p-private-us-east-1a
    - availabilityZone: us-east-1a
      cidrBlock: 10.0.128.0/17
      id: demo-x7k2p-public-us-east-1a
      isPublic: true
      tags:
        Name: demo-x7k2p-public-us-east-1a
    vpc:
      cidrBlock: 10.0.0.0/16
  partition: aws
  region: us-east-1
  secondaryControlPlaneLoadBalancer:
    crossZoneLoadBalancing: true
    healthCheck:
      intervalSeconds: 10
      thresholdCount: 2
      timeoutSeconds: 10
      unhealthyThresholdCount: 2
    healthCheckProtocol: HTTPS
    loadBalancerType: nlb
    name: demo-x7k2p-ext
    scheme: internet-facing
  sshKeyName: ""
---
apiVersion: cluster.x-k8s.io/v1beta2
kind: Cluster
metadata:
  labels:
    cluster.x-k8s.io/cluster-name: demo-x7k2p
  name: demo-x7k2p
  namespace: openshift-cluster-api-guests
spec:
  infrastructureRef:
    apiGroup: infrastructure.cluster.x-k8s.io
    kind: AWSCluster
    name: demo-x7k2p
--- # 30-bootstrap.yaml
apiVersion: infrastructure.cluster.x-k8s.io/v1beta2
kind: AWSMachine
metadata:
  labels:
    cluster.x-k8s.io/cluster-name: demo-x7k2p
    cluster.x-k8s.io/control-plane: ""
  name: demo-x7k2p-bootstrap
  namespace: openshift-cluster-api-guests
spec:
  additionalSecurityGroups:
  - filters:
    - name: tag:Name
      values:
      - demo-x7k2p-bootstrap-sg
    - name: tag:sigs.k8s.io/cluster-api-provider-aws/cluster/demo-x7k2p
      values:
      - owned
  ami:
    id: ami-0123456789abcdef0
  iamInstanceProfile: demo-x7k2p-master-profile
  ignition:
    storageType: UnencryptedUserData
    version: "3.2"
  instanceMetadataOptions:
    httpEndpoint: enabled
    httpTokens: optional
  instanceType: m6i.xlarge
  publicIP: true
  rootVolume:
    encrypted: true
    size: 120
    type: gp3
  securityGroupOverrides:
    lb: ${MASTER_SECURITY_GROUP_ID}
  sshKeyName: ""
  subnet:
    filters:
    - name: tag:Name
      values:
      - demo-x7k2p-public-us-east-1a
    - name: tag:sigs.k8s.io/cluster-api-provider-aws/cluster/demo-x7k2p
      values:
      - owned
  uncompressedUserData: true
---
apiVersion: cluster.x-k8s.io/v1beta2
kind: Machine
metadata:
  labels:
    cluster.x-k8s.io/cluster-name: demo-x7k2p
    cluster.x-k8s.io/control-plane: ""
  name: demo-x7k2p-bootstrap
  namespace: openshift-cluster-api-guests
spec:
  bootstrap:
    dataSecretName: demo-x7k2p-bootstrap
  clusterName: demo-x7k2p
  failureDomain: us-east-1a
  infrastructureRef:
    apiGroup: infrastructure.cluster.x-k8s.io
    kind: AWSMachine
    name: demo-x7k2p-bootstrap
--- # 40-control-plane.yaml
apiVersion: infrastructure.cluster.x-k8s.io/v1beta2
kind: AWSMachine
metadata:
  labels:
    cluster.x-k8s.io/cluster-name: demo-x7k2p
    cluster.x-k8s.io/control-plane: ""
  name: demo-x7k2p-master-0
  namespace: openshift-cluster-api-guests
spec:
  ami:
    id: ami-0123456789abcdef0
  iamInstanceProfile: demo-x7k2p-master-profile
  ignition:
    storageType: UnencryptedUserData
    version: "3.2"
  instanceMetadataOptions:
    httpEndpoint: enabled
    httpTokens: optional
  instanceType: m6i.xlarge
  publicIP: false
  rootVolume:
    encrypted: true
    size: 120
    type: gp3
  securityGroupOverrides:
    lb: ${MASTER_SECURITY_GROUP_ID}
  sshKeyName: ""
  subnet:
    filters:
    - name: tag:Name
      values:
      - demo-x7k2p-private-us-east-1a
    - name: tag:sigs.k8s.io/cluster-api-provider-aws/cluster/demo-x7k2p
      values:
      - owned
  uncompressedUserData: true
---
apiVersion: cluster.x-k8s.io/v1beta2
kind: Machine
metadata:
  labels:
    cluster.x-k8s.io/cluster-name: demo-x7k2p
    cluster.x-k8s.io/control-plane: ""
  name: demo-x7k2p-master-0
  namespace: openshift-cluster-api-guests
spec:
  bootstrap:
    dataSecretName: demo-x7k2p-master
  clusterName: demo-x7k2p
  failureDomain: us-east-1a
  infrastructureRef:
    apiGroup: infrastructure.cluster.x-k8s.io
    kind: AWSMachine
    name: demo-x7k2p-master-0
