# A small head and spot GPU workers that scale to zero, on AWS. It has not been launched there.
# docs/clusters.md has the steps, and what keeps costing money.
cluster_name: rlcap
max_workers: 4
idle_timeout_minutes: 5
auth_mode: token

provider:
  type: aws
  region: us-west-2
  availability_zone: us-west-2a,us-west-2b,us-west-2c
  cache_stopped_nodes: false  # a stopped node's disk keeps billing

auth:
  ssh_user: ubuntu

available_node_types:
  head:
    resources: {CPU: 0}  # keeps trials off the head
    node_config:
      InstanceType: m6i.xlarge
      # The group and the profiles are from clusters/aws-stack.yaml. Without them, Ray would open
      # SSH to the world and give the head all of EC2 and S3.
      IamInstanceProfile: {Name: rlcap-head}
      <<: &node
        SecurityGroupIds: [REPLACE-with-the-stacks-SecurityGroup]
        ImageId: resolve:ssm:/aws/service/deeplearning/ami/x86_64/base-oss-nvidia-driver-gpu-ubuntu-24.04/latest/ami-id
        MetadataOptions: {HttpTokens: required}
        BlockDeviceMappings:
          - DeviceName: /dev/sda1
            Ebs: {VolumeSize: 150, VolumeType: gp3, Encrypted: true, DeleteOnTermination: true}
  gpu:
    min_workers: 0
    max_workers: 4
    # One trial each. With the default models a trial needs about 10 of these 32 GB, and the
    # models and their copies take about 3 GB of the disk.
    resources: {CPU: 8, GPU: 1}
    node_config:
      InstanceType: g6.2xlarge
      InstanceMarketOptions: {MarketType: spot}
      IamInstanceProfile: {Name: rlcap-worker}
      <<: *node
head_node_type: head

# `make wheel` builds rlcap into this folder.
file_mounts:
  ~/rlcap-wheel: ./dist
# A worker that starts days later gets the versions that the head got.
cluster_synced_files: [~/rlcap-versions.txt]

initialization_commands:
  - >-
    python3 -c 'import ensurepip' || { sudo apt-get -qq -o DPkg::Lock::Timeout=600 update &&
    sudo apt-get -qq -o DPkg::Lock::Timeout=600 install python3-venv; }
setup_commands:
  # Ubuntu's own Python is too old, and Ray needs the same patch release on every node.
  - >-
    test -d ~/rlcap-venv || { python3 -m venv ~/uv && ~/uv/bin/pip install uv==0.14.1 &&
    ~/uv/bin/uv venv --seed --python 3.14.8 ~/rlcap-venv; }
  - grep -q rlcap-venv ~/.bashrc || echo 'PATH=~/rlcap-venv/bin:$PATH' >> ~/.bashrc
  - pip install --no-deps --force-reinstall ~/rlcap-wheel/*.whl
head_setup_commands:
  # Where a search goes without --out. The workers cannot see the head's disk.
  - sed -i /RLCAP_RUNS/d ~/.bashrc
  - echo 'export RLCAP_RUNS=s3://REPLACE-with-the-stacks-Bucket/runs' >> ~/.bashrc
  - pip install ~/rlcap-wheel/*.whl ray==2.61.0 torch==2.16.0 torchvision==0.29.2 boto3
  - pip list --format=freeze --exclude rlcap > ~/rlcap-versions.txt
worker_setup_commands:
  - pip install ~/rlcap-wheel/*.whl --constraint ~/rlcap-versions.txt

# Without its report URL off, Ray reports once that usage statistics are disabled.
head_start_ray_commands:
  - ray stop
  - >-
    ulimit -n 65536; RAY_USAGE_STATS_REPORT_URL=off: ray start --head --port=6379
    --dashboard-host=127.0.0.1 --disable-usage-stats --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - ulimit -n 65536; ray start --address=$RAY_HEAD_IP:6379 --disable-usage-stats
