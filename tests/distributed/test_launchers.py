"""The files for `ray up`. checks/launcher.sh starts a real cluster from clusters/lab.yaml."""

import json
from importlib.metadata import version
from pathlib import Path

import boto3
import pytest
import yaml
from ray.autoscaler._private.aws.config import bootstrap_aws
from ray.autoscaler._private.aws.node_provider import AWSNodeProvider
from ray.autoscaler._private.util import prepare_config, validate_config

from rlcap.config.settings import Resources
from rlcap.distributed.placement import Node
from rlcap.distributed.resources import launchable_nodes, plan_resources, trials_at_once

ROOT = Path(__file__).parents[2]


@pytest.fixture(autouse=True)
def _as_a_new_user(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    (tmp_path / "dist").mkdir()


@pytest.mark.parametrize("name", ["cluster.yaml", "clusters/lab.yaml"])
def test_a_launcher_file_is_valid_and_inherits_no_unsafe_default(name):
    validate_config(launcher := prepare_config(yaml.safe_load((ROOT / name).read_text())))
    commands = " ".join(" ".join(v) for key, v in launcher.items() if key.endswith("_commands"))
    assert f"ray=={version('ray').rpartition('.')[0]}." in commands
    assert "export RLCAP_RUNS=" in commands
    assert "0.0.0.0" not in commands
    assert "ray-wheels" not in commands


@pytest.mark.usefixtures("aws")
def test_the_aws_cluster_boots_on_its_stack_and_is_closed_to_others():
    text = (ROOT / "cluster.yaml").read_text()
    session = boto3.Session(region_name=yaml.safe_load(text)["provider"]["region"])
    (stacks := session.client("cloudformation")).create_stack(
        StackName="rlcap",
        TemplateBody=(ROOT / "clusters/aws-stack.yaml").read_text(),
        Parameters=[{"ParameterKey": "MyAddress", "ParameterValue": "192.0.2.7"}],
        Capabilities=["CAPABILITY_NAMED_IAM"],
    )
    [stack] = stacks.describe_stacks()["Stacks"]
    group = {each["OutputKey"]: each["OutputValue"] for each in stack["Outputs"]}["SecurityGroup"]
    filled = yaml.safe_load(text.replace("REPLACE-with-the-stacks-SecurityGroup", group))
    launcher = bootstrap_aws(prepare_config(filled))

    provider, ec2 = AWSNodeProvider(launcher["provider"], "rlcap"), session.resource("ec2")
    for kind in launcher["available_node_types"].values():
        provider.create_node(kind["node_config"], {}, 1)
    head, worker = nodes = sorted(ec2.instances.all(), key=lambda n: bool(n.instance_lifecycle))
    assert (head.instance_lifecycle, worker.instance_lifecycle) == (None, "spot")
    profiles = [node.iam_instance_profile["Arn"].rpartition("/")[2] for node in nodes]
    assert profiles == ["rlcap-head", "rlcap-worker"]
    assert {each["GroupId"] for node in nodes for each in node.security_groups} == {group}
    rules = ec2.SecurityGroup(group).ip_permissions
    opened = [(rule["ToPort"], each["CidrIp"]) for rule in rules for each in rule["IpRanges"]]
    assert opened == [(22, "192.0.2.7/32")]
    assert not [role for role in session.resource("iam").roles.all() if "ray" in role.name]

    provider.terminate_nodes([head.id, worker.id])
    assert {node.state["Name"] for node in ec2.instances.all()} == {"terminated"}

    # `ray up` leaves this file on the head. No worker is running yet.
    (Path.home() / "ray_bootstrap_config.yaml").write_text(json.dumps(launcher))
    nodes = [Node(size.get("CPU", 0), size.get("GPU", 0)) for size in launchable_nodes()]
    plan = plan_resources(Resources(), nodes, trials=12)
    assert (sum(share.gpus for share in plan.bundles()), trials_at_once(plan, nodes)) == (1, 4)
