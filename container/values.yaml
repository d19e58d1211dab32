# For the platform's Helm chart: a Thor whose workers have a GPU each. See docs/kubernetes.md.

global:
  image:
    # Set `root` to your registry. The tag is the chart's version.
    name: platform-deep-learning

# A list replaces the chart's own, so this is the only Thor.
thor:
  - name: thor
    prefix: thor
    numWorkers: 2
    maxJobs: 2
    # Each running graph has workers, and so GPUs, of its own.
    maxGraphs: 1
    # A GPU node may have to start, and then pull several gigabytes.
    maxGraphStartupTime: 1800
    workerResources:
      cpu: "3"
      memory: 12G
      nvidia.com/gpu: "1"
    # Training runs beside Thor in the same container, in what Thor leaves.
    workerMemory:
      query: 3G
    # The chart does not pass global.env to Thor's workers.
    env:
      # A worker's own folders go with its pod. This one is on the chart's default data plane.
      - name: HPCC_DL_CHECKPOINTS
        value: /var/lib/HPCCSystems/hpcc-data/hpcc-dl-checkpoints

placements:
  - pods: ["thorworker-.*"]
    placement:
      tolerations:
        - key: nvidia.com/gpu
          operator: Exists
          effect: NoSchedule
