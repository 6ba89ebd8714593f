"""The configuration and command line of each program that makes up the node."""

import json
import resource
import secrets

from tests.cluster.commands import CACHE, CONDA, STATE, run
from tests.cluster.images import PAUSE
from tests.cluster.isolation import ADDRESS, BRIDGE, PODS, SERVICES

NAME = "rollbook-node"
DNS_ADDRESS = "10.96.0.10"
SERVER = f"https://{ADDRESS}:6443"
KUBECONFIG, CERTIFICATE, TOKEN = STATE / "kubeconfig", STATE / "pki/apiserver.crt", STATE / "token"
CONTAINERD_SOCKET = STATE / "containerd.sock"
_ACCOUNT_KEY = STATE / "accounts.key"
_ETCD = "http://127.0.0.1:2379"


def _file(name, content):
    path = STATE / name
    path.parent.mkdir(exist_ok=True)
    path.write_text(content if isinstance(content, str) else json.dumps(content, indent=2))
    return path


def _command(program, **flags):
    return [program, *(f"--{name.replace('_', '-')}={value}" for name, value in flags.items())]


def etcd():
    return _command(
        "etcd",
        data_dir="/run/etcd",
        listen_client_urls=_ETCD,
        advertise_client_urls=_ETCD,
        heartbeat_interval=1000,
        election_timeout=5000,
    )


def apiserver():
    token = _file(TOKEN.name, secrets.token_hex()).read_text()
    kubeconfig = {
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [
            {"name": NAME, "cluster": {"server": SERVER, "certificate-authority": str(CERTIFICATE)}}
        ],
        "users": [{"name": "admin", "user": {"token": token}}],
        "contexts": [{"name": NAME, "context": {"cluster": NAME, "user": "admin"}}],
        "current-context": NAME,
    }
    _file(KUBECONFIG.name, kubeconfig).chmod(0o600)
    run("openssl", "genrsa", "-out", _ACCOUNT_KEY, 2048)
    return _command(
        "kube-apiserver",
        etcd_servers=_ETCD,
        advertise_address=ADDRESS,
        cert_dir=CERTIFICATE.parent,
        token_auth_file=_file("tokens.csv", f"{token},admin,admin,system:masters\n"),
        authorization_mode="RBAC",
        watch_cache="false",  # it needs a newer etcd than conda-forge has
        service_cluster_ip_range=SERVICES,
        service_account_issuer="https://kubernetes.default.svc",
        service_account_key_file=_ACCOUNT_KEY,
        service_account_signing_key_file=_ACCOUNT_KEY,
        kubelet_preferred_address_types="InternalIP",
    )


def controller_manager():
    return _command(
        "kube-controller-manager",
        kubeconfig=KUBECONFIG,
        leader_elect="false",
        secure_port=0,
        root_ca_file=CERTIFICATE,
        service_account_private_key_file=_ACCOUNT_KEY,
        flex_volume_plugin_dir="/var/lib/flexvolume",
        node_monitor_grace_period="1h",  # a busy machine is not a lost node
        pvclaimbinder_sync_period="3s",
    )


def scheduler():
    return _command("kube-scheduler", kubeconfig=KUBECONFIG, leader_elect="false", secure_port=0)


def containerd():
    bridge = {
        "type": "bridge",
        "bridge": BRIDGE,
        "isDefaultGateway": True,
        "hairpinMode": True,
        "ipam": {"type": "host-local", "subnet": PODS},
    }
    network = _file("cni/pods.conflist", {"cniVersion": "1.0.0", "name": "pods", "plugins": [bridge]})
    config = f"""
        version = 2
        root = "{CACHE / "containerd"}"
        disabled_plugins = [
            "io.containerd.internal.v1.opt",
            "io.containerd.snapshotter.v1.aufs",
            "io.containerd.snapshotter.v1.btrfs",
            "io.containerd.snapshotter.v1.zfs",
        ]
        grpc.address = "{CONTAINERD_SOCKET}"
        [plugins."io.containerd.grpc.v1.cri"]
        sandbox_image = "{PAUSE}"
        restrict_oom_score_adj = true
        disable_apparmor = true
        cni = {{ bin_dir = "{CONDA / "lib/cni"}", conf_dir = "{network.parent}" }}
    """
    return _command("containerd", config=_file("containerd.toml", config))


def kubelet():
    config = {
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "containerRuntimeEndpoint": f"unix://{CONTAINERD_SOCKET}",
        "authentication": {"anonymous": {"enabled": True}, "webhook": {"enabled": False}},
        "authorization": {"mode": "AlwaysAllow"},
        "cgroupDriver": "cgroupfs",
        "failCgroupV1": False,
        "failSwapOn": False,
        "protectKernelDefaults": True,
        "oomScoreAdj": 0,
        "maxOpenFiles": resource.getrlimit(resource.RLIMIT_NOFILE)[1],
        "makeIPTablesUtilChains": False,
        "resolvConf": "",
        "clusterDNS": [DNS_ADDRESS],
        "clusterDomain": "cluster.local",
        "volumePluginDir": "/var/lib/flexvolume",
        # The host's disk may be nearly full, and no image can be pulled again.
        "evictionHard": {"memory.available": "100Mi"},
        "imageGCHighThresholdPercent": 100,
        "localStorageCapacityIsolation": True,
    }
    return _command(
        "kubelet",
        config=_file("kubelet.json", config),
        kubeconfig=KUBECONFIG,
        hostname_override=NAME,
        node_ip=ADDRESS,
    )


def proxy():
    return _command(
        "kube-proxy",
        kubeconfig=KUBECONFIG,
        hostname_override=NAME,
        proxy_mode="nftables",
        cluster_cidr=PODS,
        oom_score_adj=0,
        conntrack_max_per_core=0,  # the size of that table is machine-wide
    )
