#!/usr/bin/env bash
# Takes clusters/lab.yaml from `ray up` to `ray down` as docs/clusters.md does, on two hosts that are
# namespaces of this machine, with moto's S3 for storage. Nothing can reach past them.
# Run it as root after `make wheel`, with sshd, rsync and iproute2, and resnet18.a1_in1k cached.
set -euo pipefail
cd "$(dirname "$0")/.."
ROOT=$PWD

if [[ $$ != 1 ]]; then  # every process ends with this PID namespace
  exec unshare --net --mount --pid --fork --kill-child --mount-proc bash "$ROOT/checks/launcher.sh"
fi

trap "exit 1" INT TERM  # PID 1 ignores signals that it has no handler for

PYTHON=$ROOT/.venv/bin/python
PACKAGES=$("$PYTHON" -c 'import site; print(site.getsitepackages()[0])')
WEIGHTS=$("$PYTHON" -c 'from huggingface_hub.constants import HF_HOME; print(HF_HOME)')
SETTINGS=(
  AWS_ENDPOINT_URL=http://10.7.0.1:5000 AWS_ACCESS_KEY_ID=test AWS_SECRET_ACCESS_KEY=test
  AWS_DEFAULT_REGION=us-east-1 AWS_EC2_METADATA_DISABLED=true
  "HF_HOME=$WEIGHTS" HF_HUB_OFFLINE=1 PIP_NO_INDEX=1 PIP_CONFIG_FILE=/dev/null
)
mount -t tmpfs none /mnt
mount -t tmpfs none /run
mount -t tmpfs none /tmp
mkdir -p /run/sshd /run/netns /mnt/user/.ssh
export HOME=/mnt/user PATH=$ROOT/.venv/bin:$PATH RAY_USAGE_STATS_ENABLED=0 "${SETTINGS[@]}"
ssh-keygen -q -t ed25519 -N '' -f ~/.ssh/rlcap
ssh-keygen -q -t ed25519 -N '' -f /mnt/host-key
# ssh reads the home folder from /etc/passwd. Point it away from the real one.
sed 's|^\(root:[^:]*:0:0:[^:]*\):[^:]*:|\1:/mnt/user:|' /etc/passwd >/mnt/passwd
mount --bind /mnt/passwd /etc/passwd

ip link set lo up
ip link add lab type bridge
ip address add 10.7.0.1/24 dev lab
ip link set lab up

start_host() {
  local name=$1 address=$2 home=/mnt/$1
  ip netns add "$name"
  ip link add "$name" type veth peer name eth0 netns "$name"
  ip link set "$name" master lab up
  ip -n "$name" address add "$address/24" dev eth0
  ip -n "$name" link set eth0 up
  ip -n "$name" link set lo up
  ip -n "$name" route add default via 10.7.0.1
  # There is no package index here, so the host's environment uses the checkout's libraries.
  "$PYTHON" -m venv "$home/rlcap-venv"
  echo "$PACKAGES" >"$(echo "$home"/rlcap-venv/lib/*/site-packages)/libraries.pth"
  sed '1c#!/mnt/user/rlcap-venv/bin/python' "$ROOT/.venv/bin/ray" >"$home/rlcap-venv/bin/ray"
  chmod +x "$home/rlcap-venv/bin/ray"
  sed -i "1s|$home|/mnt/user|" "$home"/rlcap-venv/bin/pip*
  install -D ~/.ssh/rlcap.pub "$home/.ssh/authorized_keys"
  printf 'export %s\n' "${SETTINGS[@]}" >"$home/.bashrc"
  nsenter "--net=/run/netns/$name" unshare --mount --uts --pid --fork --mount-proc sh -ec "
    mount --bind $home /mnt/user
    mount -t tmpfs none /tmp
    hostname $name
    printf '127.0.0.1 localhost\n$address $name\n' >/tmp/hosts
    mount --bind /tmp/hosts /etc/hosts
    /usr/sbin/sshd -f /dev/null -h /mnt/host-key -o StrictModes=no -o PidFile=none
    sleep infinity" &
}
start_host head 10.7.0.2
start_host worker 10.7.0.3
moto_server -H 10.7.0.1 -p 5000 2>/dev/null &

cd ~
cp -r "$ROOT/dist" .
sed -e 's/REPLACE-with-the-heads-address/10.7.0.2/; s/REPLACE-with-the-workers-addresses/10.7.0.3/' \
  -e 's|REPLACE-with-a-folder-that-all-machines-see|s3://lab/runs|' \
  -e 's/ssh_user: rlcap/ssh_user: root/' "$ROOT/clusters/lab.yaml" >lab.yaml
on_head() { ray exec lab.yaml "$1" </dev/null; }
on_worker() { ssh -i ~/.ssh/rlcap -o StrictHostKeyChecking=no 10.7.0.3 "$1"; }

ray up lab.yaml --yes --disable-usage-stats </dev/null
python -c 'import boto3; boto3.client("s3").create_bucket(Bucket="lab")'
timeout 300 bash -c 'until ray exec lab.yaml "ray list nodes" </dev/null | grep "Total: 2"; do sleep 5; done'

SEARCH='python -m rlcap.tune quick data.encoder=resnet18.a1_in1k'
echo "== A folder on the head's own disk is refused"
(on_head "$SEARCH --out runs/mine" || true) | tee refusal
grep -q 'on 10.7.0.3, it does not see' refusal

echo "== The bare command uses the cluster and its storage"
on_head "$SEARCH search.trials=2" | tee search
grep -q 'Using the Ray cluster at 10.7.0.2' search
on_worker 'ls .cache/rlcap/remote/*/dataset.arrow@*'
python -c 'from pyarrow import fs; import os; os.mkdir("model"); fs.copy_files("s3://lab/runs/quick/model", "model")'
ray rsync-down lab.yaml '~/.cache/rlcap/remote/*/photos/small-red-star-row-*' .
python -m rlcap caption model ./*.png | tee captions
grep -q star captions

echo "== So does a job"
on_head "ray job submit -- $SEARCH search.trials=1 --data s3://lab/runs/quick/data --out s3://lab/job" | tee job
grep -q 'Using the Ray cluster at 10.7.0.2' job
grep -q 'succeeded' job

ray down lab.yaml --yes </dev/null
timeout 200 bash -c 'while pgrep -x raylet -r R,S,D >/dev/null; do sleep 2; done'
echo "== Passed"
