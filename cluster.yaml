# A small head and spot GPU workers that scale to zero, on AWS. It has not been launched there.
# docs/clusters.md says what to fill in, and what keeps costing money.
cluster_name: rlcap
max_workers: 4
idle_timeout_minutes: 5

provider:
  type: aws
  region: us-west-2
  cache_stopped_nodes: false  # a stopped node's disk keeps billing

auth:
  ssh_user: ubuntu

available_node_types:
  head:
    resources: {CPU: 0}  # keeps trials off the head
    node_config:
      InstanceType: m6i.xlarge
      <<: &node
        ImageId: REPLACE-with-an-Ubuntu-image-that-has-NVIDIA-drivers-and-Python-3.12
        # Without these, Ray opens SSH to the world and gives the head all of EC2 and S3.
        SecurityGroupIds: [REPLACE-with-your-security-group]
        IamInstanceProfile: {Name: REPLACE-with-your-instance-profile}
        BlockDeviceMappings:
          - DeviceName: /dev/sda1
            Ebs: {VolumeSize: 100, VolumeType: gp3, Encrypted: true, DeleteOnTermination: true}
  gpu:
    min_workers: 0
    max_workers: 4
    resources: {CPU: 8, GPU: 1}
    node_config:
      InstanceType: g6.2xlarge
      InstanceMarketOptions: {MarketType: spot}
      <<: *node
head_node_type: head

# Build the wheel first: pip wheel --no-deps --wheel-dir dist .
file_mounts:
  ~/rlcap-wheel: ./dist

setup_commands:
  - test -d ~/venv || python3 -m venv ~/venv
  - ~/venv/bin/pip install ~/rlcap-wheel/rlcap-*.whl boto3
  - grep -q venv/bin/activate ~/.bashrc || echo 'source ~/venv/bin/activate' >> ~/.bashrc
head_setup_commands: []
worker_setup_commands: []

head_start_ray_commands:
  - ray stop
  - >-
    ray start --head --port=6379 --dashboard-host=127.0.0.1 --disable-usage-stats
    --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - ray start --address=$RAY_HEAD_IP:6379 --disable-usage-stats
