# The pools that ../values/gpu.yaml and multi-node.yaml expect, for `eksctl create nodegroup --config-file`.
# On any other cluster, give the GPU nodes the same label and taint, and install NVIDIA's device plugin.
apiVersion: eksctl.io/v1alpha5
kind: ClusterConfig
metadata:
  name: my-cluster
  region: us-east-1
managedNodeGroups:
  # The bus, the executors and the other services without a model.
  - name: general
    instanceType: m6i.4xlarge
    minSize: 3
    maxSize: 8
  # With an autoscaler, it empties when the runs have finished.
  - name: gpu
    instanceType: p4de.24xlarge
    availabilityZones: [us-east-1a]
    minSize: 0
    desiredCapacity: 0
    maxSize: 3
    volumeSize: 1000
    labels:
      rollbook.dev/pool: gpu
    taints:
      - {key: nvidia.com/gpu, value: present, effect: NoSchedule}
    # Lets the autoscaler see the label and the taint while the pool is empty.
    propagateASGTags: true
