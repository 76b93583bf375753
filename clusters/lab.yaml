# A lab's own machines. docs/clusters.md has the steps.
# Starting and stopping it ends every Ray process of `ssh_user` there, so use a separate account.
cluster_name: rlcap
auth_mode: token

provider:
  type: local
  head_ip: REPLACE-with-the-heads-address
  worker_ips: [REPLACE-with-the-workers-addresses]

auth:
  ssh_user: rlcap
  ssh_private_key: ~/.ssh/rlcap  # it is copied to the head, which logs in to the workers with it

# `make wheel` builds rlcap into this folder.
file_mounts:
  ~/rlcap-wheel: ./dist
# A worker that starts later gets the versions that the head got.
cluster_synced_files: [~/rlcap-versions.txt]

setup_commands:
  - test -d ~/rlcap-venv || python3.14 -m venv ~/rlcap-venv
  - grep -q rlcap-venv ~/.bashrc || echo 'PATH=~/rlcap-venv/bin:$PATH' >> ~/.bashrc
  - pip install --no-deps --force-reinstall ~/rlcap-wheel/*.whl
head_setup_commands:
  # Where a search goes without --out: a folder on a shared disk, or s3://BUCKET/runs.
  - sed -i /RLCAP_RUNS/d ~/.bashrc
  - echo 'export RLCAP_RUNS=REPLACE-with-a-folder-that-all-machines-see' >> ~/.bashrc
  - pip install ~/rlcap-wheel/*.whl ray==2.61.0 torch==2.16.0 torchvision==0.29.2
  - pip list --format=freeze --exclude rlcap > ~/rlcap-versions.txt
worker_setup_commands:
  - pip install ~/rlcap-wheel/*.whl --constraint ~/rlcap-versions.txt

# Without its report URL off, Ray reports once that usage statistics are disabled.
# Its default autoscaler, v2, never starts the workers of the local provider.
head_start_ray_commands:
  - ray stop
  - >-
    ulimit -n 65536; RAY_USAGE_STATS_REPORT_URL=off: RAY_enable_autoscaler_v2=0 ray start --head
    --port=6379 --dashboard-host=127.0.0.1 --disable-usage-stats
    --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - ulimit -n 65536; ray start --address=$RAY_HEAD_IP:6379 --disable-usage-stats
