# A Ray cluster on AWS: a CPU head, and up to eight GPU workers that start on demand.
# Fill in every REPLACE, then follow docs/clusters.md. Studies and data live in S3, so any node may be lost.
cluster_name: fairtrial
auth_mode: token
max_workers: 8
idle_timeout_minutes: 5

provider:
  type: aws
  region: us-west-2
  # No node gets a public address, so run `ray up` from inside the VPC or over a VPN.
  use_internal_ips: true
  cache_stopped_nodes: false

auth:
  ssh_user: ubuntu

docker:
  # Built from deploy/Dockerfile.
  image: REPLACE.dkr.ecr.us-west-2.amazonaws.com/fairtrial:0.2.0
  container_name: fairtrial
  run_options: ["--ulimit nofile=65536:65536"]
  # Ray only names NVIDIA's runtime, which shows a container no GPU unless it is asked to.
  worker_run_options: ["--gpus all"]

initialization_commands:
  - aws ecr get-login-password --region us-west-2 | docker login --username AWS --password-stdin REPLACE.dkr.ecr.us-west-2.amazonaws.com

head_node_type: head

available_node_types:
  head:
    # With no CPUs on offer, it runs the driver and no trial.
    resources: {CPU: 0}
    node_config:
      InstanceType: m6i.xlarge
      # A current Deep Learning Base AMI for Ubuntu: Docker, NVIDIA's container toolkit, and a driver for CUDA 13.
      # The driver in Ray's default image is too old for PyTorch.
      ImageId: &ami ami-REPLACE
      # May read and write the bucket, pull the image, start and end instances, and pass them the workers' role.
      IamInstanceProfile: {Name: REPLACE-head}
      # A private subnet, with NAT: the head fetches pretrained weights from the internet.
      SubnetIds: &subnets [subnet-REPLACE]
      # Must admit only its own members, and SSH from your network. Without one, Ray opens SSH to everyone.
      SecurityGroupIds: &groups [sg-REPLACE]
      BlockDeviceMappings: &disk
        - DeviceName: /dev/sda1
          Ebs: {VolumeSize: 300, VolumeType: gp3, Encrypted: true}
  gpu:
    min_workers: 0
    max_workers: 8
    resources: {CPU: 8, GPU: 1}
    node_config:
      InstanceType: g5.2xlarge
      ImageId: *ami
      # A pre-empted trial goes on from its last checkpoint on another node.
      InstanceMarketOptions: {MarketType: spot}
      # May read and write the bucket, and pull the image.
      IamInstanceProfile: {Name: REPLACE-worker}
      SubnetIds: *subnets
      SecurityGroupIds: *groups
      BlockDeviceMappings: *disk

# The image has everything.
setup_commands: []
head_setup_commands: []

# The dashboard, and with it the Jobs API, listens on the head's loopback. `ray dashboard` opens a tunnel to it.
head_start_ray_commands:
  - ray stop
  - ray start --head --port=6379 --dashboard-host=127.0.0.1 --disable-usage-stats --autoscaling-config=~/ray_bootstrap_config.yaml

worker_start_ray_commands:
  - ray stop
  - ray start --address=$RAY_HEAD_IP:6379
