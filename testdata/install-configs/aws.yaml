apiVersion: v1
metadata:
  name: demo
baseDomain: example.test
controlPlane:
  name: master
  replicas: 3
  platform:
    aws:
      type: m6i.2xlarge
      zones: [us-east-2a, us-east-2b]
compute:
- name: worker
  replicas: 2
  platform:
    aws:
      zones: [us-east-2a, us-east-2b]
networking:
  machineNetwork:
  - cidr: 10.1.0.0/16
platform:
  aws:
    region: us-east-2
    userTags:
      CostCenter: "007"
      release: "4.10"
    defaultMachinePlatform:
      rootVolume:
        size: 200
pullSecret: '{"auths":{"registry.example.test":{"auth":"c2FtcGxlOm5vdC1hLXNlY3JldA=="}}}'
