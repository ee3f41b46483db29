"""Find sample files in a local folder, or download them from their pinned sources."""

import os
from pathlib import Path

import pooch

_GITHUB = "https://raw.githubusercontent.com"
_FIBRILNET = f"{_GITHUB}/ccsc-tools/FibrilNet/ba1764be9c7958fdb9496a4821af20468c04fa97"
# The address of the files in each folder of the data folder.
SOURCES = {
    "gst/test/image": f"{_FIBRILNET}/data/test",
    "gst/test/label": f"{_FIBRILNET}/data/train/label",
    "fiss": f"{_GITHUB}/SNU-sunday/fisspy/8e7770420123e79b899de484db045dbdb919cfd6/docs/example",
    "ibis": f"{_GITHUB}/ConorMacBride/mcalf/8f2a3dfb6c7c4e99341371bcfed6f89ed6843964/examples/data/ibis8542data",
}
# Name in the data folder -> SHA-256.
SAMPLES = {
    "gst/test/image/hab040_20170713_201558.png": "3e64a747bfd5a1e61b1ce403b567ae9340974ff117dc3a7d95cd45ef09502c76",
    "gst/test/image/hab060_20170713_201558.png": "e5a4b5843f93247613f0168d28a8d966fcf670aa0a59e3b79a81cf3f51dd0d91",
    "gst/test/image/har000_20170713_201558.png": "a21a5aa34bb1e607d76e88e6ef80ff79d7423209b7171b718336a578eecd911c",
    "gst/test/image/har040_20170713_201558.png": "d27fa17a3827f0a4f53c48901a0b4aa1f7e2c44f04f0e0faa5fd45fc9983710e",
    "gst/test/image/har060_20170713_201558.png": "4789062bc67591fdeeda4b30e1d70f0e6e41184131522d129bfb953bf644efd2",
    "gst/test/label/har000_20170713_201558.png": "28395fa6248fb9eb32756827a6821d4e996b524a797b06f3b19f968556856e99",
    "fiss/FISS_20140603_170841_A1_c.fts": "0766afd579b00c0ef130422dfe47c436aceaa907008adcb1c84a8a9c1c1856cb",
    "fiss/FISS_20140603_170841_A1_p.fts": "4a925f4185f5db328adcce0283ccdef8954dca1c259f8c1583ce854b712cb221",
    "ibis/ibis8542_results.fits": "9223d5462999c4ccd7384a179455ca34fd37e4c000c8af8535d75dec9e4938ab",
    "ibis/ibis8542_spectra.fits": "930fe31906f99e8737158723bea6128529d000ca6cff9088bde114918a0b8d30",
    "ibis/ibis8542_wavelengths.txt": "42169c21c180e0bfc25dc4a95c530ec1c8b129a5cfdb71e693b1546f6ee1f1b4",
}


def sample_path(name: str) -> Path:
    """
    Return the path of a sample file, whose hash has been checked.

    With ``SUNKIT_FIBRIL_DATA`` set, the file is read from that folder and nothing is downloaded.
    """
    if name not in SAMPLES:
        raise ValueError(f"There is no sample called {name!r}. Choose one of: {', '.join(SAMPLES)}.")
    group, _, file = name.rpartition("/")
    # MCALF has the instrument in the name of its folder, and not in those of the files.
    url, digest = f"{SOURCES[group]}/{file.removeprefix('ibis8542_')}", SAMPLES[name]
    if folder := os.environ.get("SUNKIT_FIBRIL_DATA"):
        return _checked(Path(folder).expanduser() / name, url, digest)
    cached = pooch.os_cache("sunkit_fibril") / name
    try:
        return Path(pooch.retrieve(url, digest, fname=cached.name, path=cached.parent))
    except (OSError, ValueError) as error:
        raise OSError(
            f"Could not download {url}: {error} Save it as {name} in a folder and set SUNKIT_FIBRIL_DATA to that."
        ) from error


def _checked(path: Path, url: str, digest: str) -> Path:
    remedy = f"Save {url} there, or unset SUNKIT_FIBRIL_DATA to have it downloaded."
    if not path.is_file():
        raise FileNotFoundError(f"SUNKIT_FIBRIL_DATA is set, but {path} does not exist. {remedy}")
    if pooch.file_hash(str(path)) != digest:
        raise OSError(f"{path} is damaged or is another file: its hash is not the sample's. {remedy}")
    return path
