include:
  - .binaries
  - .cni
  - .hooks
  - .calico
  - .kubelet
