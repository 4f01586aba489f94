"""What a pod's spec gives its container: flags, environment and mounted files."""

import base64
import re
from collections.abc import Mapping
from pathlib import PurePath

from cluster.api import Api, Json
from cluster.commands import ClusterError

# A list stands for a flag that is repeated.
Flags = Mapping[str, str | list[str]]


def command(
    api: Api, pod: Json, program: str, root: PurePath, flags: Flags, env: Mapping[str, str]
) -> list[str]:
    """The pod's own command line and environment, with `flags` and `env` in place of its own.

    A path into a volume is moved below `root`, where `mounted_files` belong.
    """
    container = pod["spec"]["containers"][0]
    mounts = [mount["mountPath"] for mount in container.get("volumeMounts", [])]

    def moved(value: str) -> str:
        is_mounted = any(PurePath(value).is_relative_to(mount) for mount in mounts)
        return f"{root}{value}" if is_mounted else value

    own_env = {variable["name"]: _value(api, pod, variable) for variable in container["env"]}
    arguments = []
    for argument in container["args"]:
        expanded = re.sub(r"\$\((\w+)\)", lambda name: own_env[name[1]], argument)
        flag, equals, value = expanded.partition("=")
        if flag not in flags:
            arguments.append(f"{flag}{equals}{moved(value)}")
    for flag, values in flags.items():
        arguments += [f"{flag}={v}" for v in ([values] if isinstance(values, str) else values)]
    variables = {name: moved(value) for name, value in own_env.items()} | dict(env)
    return ["env", "-i", *map("=".join, variables.items()), program, *arguments]


def mounted_files(api: Api, pod: Json) -> dict[str, str]:
    """The text of each file that a Secret or a ConfigMap gives the container, by its path."""
    volumes = {volume["name"]: volume for volume in pod["spec"].get("volumes", [])}
    files = {}
    for mount in pod["spec"]["containers"][0].get("volumeMounts", []):
        volume = volumes[mount["name"]]
        for source in volume.get("projected", {}).get("sources", [volume]):
            for kind in {"secret", "configMap"}.intersection(source):
                for path, text in _projection(api, pod, kind, source[kind]).items():
                    files[f"{mount['mountPath']}/{path}"] = text
    return files


def _projection(api: Api, pod: Json, kind: str, reference: Json) -> dict[str, str]:
    """The keys that a volume's `items` ask for, under their paths. With no `items`, all."""
    name = reference.get("name") or reference["secretName"]
    path = f"/api/v1/namespaces/{pod['metadata']['namespace']}/{kind.lower()}s/{name}"
    found = api.find(path) if reference.get("optional") else api.get(path)
    data: dict[str, str] = (found or {}).get("data", {})
    if kind == "secret":
        data = {key: base64.b64decode(value).decode() for key, value in data.items()}
    items = reference.get("items") or [{"key": key, "path": key} for key in data]
    missing = [item["key"] for item in items if item["key"] not in data]
    if missing and not reference.get("optional"):
        raise ClusterError(f"the {kind} {name} has no key {missing[0]}")
    return {item["path"]: data[item["key"]] for item in items if item["key"] in data}


def _value(api: Api, pod: Json, variable: Json) -> str:
    source = variable.get("valueFrom", {})
    for kind in ("secret", "configMap"):
        if reference := source.get(f"{kind}KeyRef"):
            items = [{"key": reference["key"], "path": "value"}]
            return _projection(api, pod, kind, reference | {"items": items}).get("value", "")
    if not source:
        return str(variable.get("value", ""))
    fields: dict[str, str] = {
        "metadata.name": pod["metadata"]["name"],
        "metadata.namespace": pod["metadata"]["namespace"],
        "spec.nodeName": pod["spec"]["nodeName"],
        "status.hostIP": "127.0.0.1",
        "status.podIP": "127.0.0.1",
    }
    return fields[source["fieldRef"]["fieldPath"]]
