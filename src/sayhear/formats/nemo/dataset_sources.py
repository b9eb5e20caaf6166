"""The corpora of a NeMo dataset section: manifests, tars, static buckets and weights."""

from __future__ import annotations

from typing import Annotated, Any, Literal

from pydantic import Field, PositiveFloat, PositiveInt

from sayhear.formats.keys import Section

_BUCKET_ORDERS = {"fixed_order": "listed", "synced_randomized": "shuffled", "fully_randomized": "interleaved"}
_CONCAT_KEYS = ("concat_sampling_technique", "concat_sampling_temperature", "concat_sampling_probabilities")
_Weight = Annotated[float, Field(gt=0, allow_inf_nan=False)]


def read_sources(section: Section, *, training: bool, have_data: bool) -> dict[str, Any]:
    """The `DataConfig` fields that say what is read, and `batch_size` where the buckets' sizes replace it."""
    if have_data:
        return _replaced(section, "--data" if training else "--valid")
    for name in ("input_cfg", "shar_path"):
        section.only(name, (), "list the manifests in manifest_filepath, as [[path, weight], ...]")

    manifests = section.take("manifest_filepath", Any, fillable=True) or None
    if cuts := section.take("cuts_path", str, fillable=True):
        if manifests:
            section.error("cuts_path", "is given as well as manifest_filepath; set one of them to null")
        manifests = cuts
    if manifests is None:
        if training and not (section.given("input_cfg") or section.given("shar_path")):
            key = section.key("manifest_filepath")
            section.error("manifest_filepath", f"a value is required; add --data PATH or {key}=PATH")
        return _replaced(section, None)

    lhotse, concat = section.take("use_lhotse", bool), section.take("is_concat", bool)
    nested = isinstance(manifests, list) and any(isinstance(item, list) for item in manifests)
    sources = _pair(section, manifests, _tars(section, lhotse), apart=bool(nested or concat or not training))
    fields: dict[str, Any] = {"sources": sources}

    # Lhotse mixes a list of lists; the older loader takes it for static buckets.
    strategy = section.take("bucketing_strategy", Literal[tuple(_BUCKET_ORDERS)], "synced_randomized")
    if nested and len(sources) > 1 and not lhotse and not concat:
        fields["source_order"] = _BUCKET_ORDERS[strategy]
    else:
        section.ignore("the manifests are not static buckets (a list of lists)", "bucketing_strategy")
    _set_each(section, "bucketing_weights", list[PositiveInt], sources, "repeat")
    if sizes := _bucket_sizes(section, len(sources)):
        _spread(section, "bucketing_batch_size", sizes, sources, "batch_size")

    if concat:
        fields |= _concat(section, sources)
    else:
        section.ignore("is_concat is not set", *_CONCAT_KEYS, "concat_sampling_scale")
    return fields


def _replaced(section: Section, flag: str | None) -> dict[str, Any]:
    reason = f"{flag} replaces this section's corpus" if flag else "the section has no manifest"
    listings = section.values.get("manifest_filepath")
    sizes = _bucket_sizes(section, len(listings) if isinstance(listings, list) and listings else 1)
    section.ignore(
        reason,
        *("manifest_filepath", "cuts_path", "input_cfg", "shar_path", "is_tarred", "tarred_audio_filepaths"),
        *("bucketing_strategy", "bucketing_weights", "is_concat", "concat_sampling_scale", *_CONCAT_KEYS),
    )
    if not sizes or not flag:
        return {}
    # batch_size is 1 beside static buckets, which nobody means for another corpus.
    section.warn("bucketing_batch_size", f"{reason}, so the smallest size, {min(sizes)}, is the batch size")
    return {"batch_size": min(sizes)}


def _tars(section: Section, lhotse: bool) -> Any:
    tarred = section.take("is_tarred", bool)
    tars = section.take("tarred_audio_filepaths", Any, fillable=not tarred) or None
    if tars and tarred is False and not lhotse:
        section.ignore("is_tarred is false", "tarred_audio_filepaths")
        return None
    if tarred and section.values.get("tarred_audio_filepaths") is None:
        section.warn("is_tarred", "tarred_audio_filepaths is not given; the tars must be beside the manifest")
    return tars


def _pair(section: Section, manifests: Any, tars: Any, apart: bool) -> list[dict[str, Any]]:
    """One source for each manifest, with its tars; or, where they only match as a whole, one for all."""
    if not isinstance(manifests, list):
        return [{"path": manifests, "tars": _flat(tars)}]
    if tars is None:
        return [_source(manifest, None) for manifest in manifests]
    if apart and isinstance(tars, list) and len(tars) == len(manifests):
        return [_source(manifest, shards) for manifest, shards in zip(manifests, tars, strict=True)]
    if len(manifests) > 1 and any(isinstance(item, list) for item in manifests):
        message = f"should have one entry for each of the {len(manifests)} lists in manifest_filepath"
        section.error("tarred_audio_filepaths", message)
        return [_source(manifest, None) for manifest in manifests]
    return [_source(_flat(manifests), tars)]


def flattened(paths: Any) -> Any:
    """NeMo takes a list of lists of paths wherever it takes a list."""
    if not isinstance(paths, list):
        return paths
    return [path for item in paths for path in (item if isinstance(item, list) else [item])]


def _flat(paths: Any) -> Any:
    flat = flattened(paths)
    return flat[0] if isinstance(flat, list) and len(flat) == 1 else flat


def _source(manifest: Any, tars: Any) -> dict[str, Any]:
    if isinstance(manifest, list) and len(manifest) == 2 and isinstance(manifest[1], int | float):
        return {"path": manifest[0], "weight": manifest[1], "tars": _flat(tars)}
    return {"path": _flat(manifest), "tars": _flat(tars)}


def _bucket_sizes(section: Section, buckets: int) -> list[int]:
    sizes = section.take("bucketing_batch_size", PositiveInt | list[PositiveInt], [])
    return [(buckets - index) * sizes for index in range(buckets)] if isinstance(sizes, int) else list(sizes)


def _set_each(section: Section, name: str, kind: Any, sources: list[dict[str, Any]], field: str) -> None:
    if values := section.take(name, kind):
        _spread(section, name, values, sources, field)


def _spread(section: Section, name: str, values: list[Any], sources: list[dict[str, Any]], field: str) -> None:
    if len(values) != len(sources):
        section.error(name, f"has {len(values)} entries; give one for each of the {len(sources)} manifests")
        return
    for source, value in zip(sources, values, strict=True):
        source[field] = value


def _concat(section: Section, sources: list[dict[str, Any]]) -> dict[str, Any]:
    section.only("concat_sampling_scale", (1,), "set it to 1 and change the number of epochs instead")
    techniques = Literal["temperature", "random", "round-robin"]
    technique = section.take("concat_sampling_technique", techniques, "temperature")
    if technique != "random":
        section.ignore("the technique is not random", "concat_sampling_probabilities")
    if technique == "temperature":
        return {"temperature": section.take("concat_sampling_temperature", PositiveFloat, 5.0)}
    section.ignore("the technique is not temperature", "concat_sampling_temperature")
    for source in sources:
        source["weight"] = 1.0
    if technique == "random":
        _set_each(section, "concat_sampling_probabilities", list[_Weight], sources, "weight")
    return {}
