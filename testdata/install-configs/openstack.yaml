apiVersion: v1
metadata:
  name: demo
baseDomain: example.test
networking:
  machineNetwork:
  - cidr: 192.168.8.0/24
platform:
  openstack:
    cloud: lab
    externalNetwork: external
    apiFloatingIP: 192.0.2.10
    defaultMachinePlatform:
      type: m1.xlarge
pullSecret: '{"auths":{"registry.example.test":{"auth":"c2FtcGxlOm5vdC1hLXNlY3JldA=="}}}'
