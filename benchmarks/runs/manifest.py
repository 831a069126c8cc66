"""Small files that represent inputs which DVC does not track: datasets and users' methods."""

from benchmarks.profile import USER_TARGET, Profile
from benchmarks.runs.configs import load_user_method
from benchmarks.runs.inputs import inspect_dataset, list_data_requests
from ffs_mmdet.utils.errors import InputError
from ffs_mmdet.utils.files import write_json


def write_data_manifest(profile: Profile, setup: str) -> None:
    """An unreadable dataset is recorded as an error, which fails only the runs that need it."""
    setups = [*profile.generated_setups, *profile.real_setups]
    if setup not in setups:
        raise InputError(f"no setup {setup!r}; choose from {', '.join(setups)}")
    runs = [run for run in profile.all_runs if run.setup == setup]
    requests = sorted({request for run in runs for request in list_data_requests(profile, run)})
    manifest = {request.key: inspect_dataset(request) for request in requests}
    write_json(profile.get_manifest_file(setup), manifest)


def write_method_manifest(profile: Profile, name: str) -> None:
    """Record the method's config overrides. The `environment` stage watches its source files."""
    if name not in profile.own_methods:
        raise InputError(f"params.yaml: own_methods has no entry {name!r}")
    write_json(profile.get_manifest_file(f"{USER_TARGET}-{name}"), load_user_method(profile, name))
