"""From a service's raw responses to records and drift. This is normalisation version 1."""

import json
import re
from collections.abc import Iterable, Sequence
from itertools import islice
from typing import Any, cast

import msgspec
from msgspec import Struct

NORMALIZATION, MOST_RECORDS = 1, 10_000
_ERRORS = {"clinvar": "search.ERROR", "arxiv": "error"}
_ATOM = "{http://www.w3.org/2005/Atom}"


class Record(Struct):
    id: str
    title: str
    url: str
    type: str
    attributes: dict[str, Any]


class Shape(Struct):
    """Where a service puts things. A path is keys joined by dots, with `[]` for each of a list."""

    hits: str
    id: str
    titles: tuple[str, ...]
    url: str
    type: str
    attributes: dict[str, str]
    expected: tuple[str, ...] = ()
    onward: str = ""
    """Where a page gives the number of all hits, or the way to the next page."""

    def path(self, field: str) -> str:
        return ".".join(filter(None, [self.hits, "[]", field]))


_PROTEIN = "proteinDescription.recommendedName.fullName.value"
SHAPES = {
    "uniprot": Shape(
        "results", "primaryAccession",
        (_PROTEIN, "proteinDescription.submissionNames.[].fullName.value"),
        "https://www.uniprot.org/uniprotkb/", "protein",
        {"entry": "uniProtkbId", "organism": "organism.scientificName",
         "genes": "genes.[].geneName.value", "length": "sequence.length"},
        (_PROTEIN, "organism.scientificName"),
    ),
    "pdb": Shape(
        "result_set", "identifier", (), "https://www.rcsb.org/structure/", "structure",
        {"score": "score"}, onward="total_count",
    ),
    "ensembl": Shape(
        "", "id", (), "https://www.ensembl.org/id/", "genomic_feature", {"feature": "type"}
    ),
    "chembl": Shape(
        "molecules", "molecule_chembl_id", ("pref_name",),
        "https://www.ebi.ac.uk/chembl/explore/compound/", "molecule",
        {"molecule_type": "molecule_type", "max_phase": "max_phase",
         "smiles": "molecule_structures.canonical_smiles",
         "inchi_key": "molecule_structures.standard_inchi_key"},
        onward="page_meta.next",
    ),
    "clinvar": Shape(
        "result", "uid", ("title",), "https://www.ncbi.nlm.nih.gov/clinvar/variation/", "variant",
        {"accession": "accession", "genes": "genes.[].symbol",
         "classification": "germline_classification.description",
         "review_status": "germline_classification.review_status"},
        ("title",), "search.count",
    ),
    "pubchem": Shape(
        "PropertyTable.Properties", "CID", ("Title", "IUPACName"),
        "https://pubchem.ncbi.nlm.nih.gov/compound/", "compound",
        {"formula": "MolecularFormula", "weight": "MolecularWeight", "smiles": "SMILES",
         "inchi_key": "InChIKey"},
    ),
    "openalex": Shape(
        "results", "id", ("display_name", "title"), "", "work",
        {"doi": "doi", "year": "publication_year", "cited_by": "cited_by_count",
         "authors": "authorships.[].author.display_name"},
        onward="meta.next_cursor",
    ),
    "arxiv": Shape(
        "feed", "id", ("title",), "https://arxiv.org/abs/", "preprint",
        {"authors": "authors.[]", "published": "published", "summary": "summary"}, onward="total",
    ),
}  # fmt: skip


class Drift(Struct):
    missing_required: list[str]
    missing_expected: list[str]


class Page(Struct):
    """All that is taken from one response."""

    hits: int | None
    """None if it has no list of hits, which is not the same as an empty one."""
    records: list[Record]
    filled: list[str]
    """The expected paths that have a value."""
    onward: str
    ids: list[str]
    """What a search found, if its records come with the next request."""
    error: str


def at(value: Any, path: str) -> list[Any]:
    """The values at `path` that are neither null nor empty."""
    found = [value]
    for key in filter(None, path.split(".")):
        if key == "[]":
            found = [i for each in found if type(each) is list for i in cast("list[Any]", each)]
        else:
            found = [cast("dict[str, Any]", e).get(key) for e in found if type(e) is dict]
    return [each for each in found if each not in (None, "", [], {})]


def read_page(database: str, body: bytes, status: int = 200) -> Page:
    shape, document = SHAPES[database], _document(database, body, status)
    hits = hits_of(database, document)
    return Page(
        None if hits is None else len(hits),
        list(islice(_records(shape, hits or ()), MOST_RECORDS + 1)),
        [path for path in map(shape.path, shape.expected) if at(document, path)],
        "".join(_texts(document, shape.onward)) if shape.onward else "",
        _texts(document, "search.idlist.[]") if database == "clinvar" else [],
        "".join(_texts(document, _ERRORS[database])) if database in _ERRORS else "",
    )


def _texts(value: Any, path: str) -> list[str]:
    return [str(each) for each in at(value, path) if type(each) in (str, int)]


def _document(database: str, body: bytes, status: int) -> Any:
    """One response as plain values, with its hits in a list. None if it cannot be read."""
    if database == "pdb" and status == 204:
        return {"result_set": []}
    try:
        page = _read_atom(body) if database == "arxiv" else msgspec.json.decode(body)
    except (ValueError, SyntaxError, RecursionError):
        return None
    if database == "pubchem" and at(page, "Fault.Code") == ["PUGREST.NotFound"]:
        return {"PropertyTable": {"Properties": []}}
    if database == "clinvar" and (search := at(page, "esearchresult")):
        return {
            "result": None if _list_at(search[0], "idlist") is None else [],
            "search": search[0],
        }
    if database == "clinvar" and (uids := dict.fromkeys(_texts(page, "result.uids.[]"))):
        summaries = [page["result"].get(uid) for uid in uids]
        return {"result": [None if at(each, "error") else each for each in summaries]}
    return page


def _read_atom(body: bytes) -> Any:
    from xml.etree.ElementTree import fromstring

    text = body.decode("utf-8-sig")
    # Entities are the one way in which a small document can grow without bound.
    if "<!DOCTYPE" in text or (feed := fromstring(text)).tag != f"{_ATOM}feed":
        return None
    entries: list[dict[str, Any]] = []
    for entry in feed.iterfind(f"{_ATOM}entry"):
        fields = ("id", "title", "summary", "published")
        found = {name: " ".join(entry.findtext(_ATOM + name, "").split()) for name in fields}
        authors = [name.text for name in entry.iterfind(f"{_ATOM}author/{_ATOM}name")]
        if "/api/errors" in found["id"]:
            return {"error": found["summary"]}
        entries.append({**found, "id": found["id"].partition("/abs/")[2], "authors": authors})
    return {"feed": entries, "total": feed.findtext("{*}totalResults")}


def _list_at(page: Any, path: str) -> list[Any] | None:
    for key in filter(None, path.split(".")):
        page = cast("dict[str, Any]", page).get(key) if type(page) is dict else None
    return cast("list[Any]", page) if type(page) is list else None


def hits_of(database: str, page: Any) -> list[Any] | None:
    return _list_at(page, SHAPES[database].hits)


def drift(database: str, pages: Sequence[Page]) -> Drift:
    """Declared paths that have no value: a required one on any page, an expected one on all."""
    shape = SHAPES[database]
    # Atom requires no entry.
    sound = all(page.records or (database, page.hits) == ("arxiv", 0) for page in pages)
    expected = map(shape.path, shape.expected if pages else ())
    unfilled = [path for path in expected if not any(path in page.filled for page in pages)]
    return Drift([] if sound else [shape.path(shape.id)], unfilled)


def _records(shape: Shape, hits: Iterable[Any]) -> Iterable[Record]:
    seen: set[str] = set()
    for hit in hits:
        for id_ in set(_texts(hit, shape.id)) - seen:
            seen.add(id_)
            titles = (each for path in shape.titles for each in at(hit, path) if type(each) is str)
            attributes = {
                name: values if "[]" in path else values[0]
                for name, path in shape.attributes.items()
                if (values := [v for v in at(hit, path) if type(v) not in (list, dict)])
            }
            url = shape.url + re.sub(r"[^A-Za-z0-9_./:-]", "", id_)
            yield Record(id_, next(titles, id_), url, shape.type, attributes)


def encode_records(records: Sequence[Record]) -> bytes:
    """A JSON array, with one record on each line. msgspec promises no spelling of a fraction."""
    encode = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode
    lines = ",".join("\n" + encode(msgspec.structs.asdict(each)) for each in records)
    return f"[{lines}\n]\n".encode()
