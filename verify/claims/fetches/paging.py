"""The requests that a query makes. The fetcher sends them, and the verifier works them out again.

Like the records, they belong to normalisation version 1.
"""

import json
import re
from collections.abc import Callable, Generator, Mapping

from msgspec import Struct

from ...errors import BadInput, Refusal
from .records import MOST_RECORDS, Drift, Page, Record, drift


class Query(Struct):
    database: str
    text: str
    filters: Mapping[str, str]
    limit: int
    size: int
    """How many hits to ask for at a time."""


class Gathered(Struct):
    records: list[Record]
    drift: Drift
    more: bool
    """Whether the limit may have cut the answer short."""


Answer = tuple[Page, Mapping[str, str]]
"""A page, and its recorded headers."""
Pager = Generator[str, Answer, None]
"""Yields the path of each request, and is sent its answer. It ends at the last page."""


def check_query(query: Query) -> None:
    words = [query.text, *query.filters.values()]
    if not all(w.strip(" ") and not re.search(r"[\0-\x1f\x7f\ud800-\udfff]", w) for w in words):
        raise BadInput("bad-query", "give a query, and each filter's value, as one line of text")
    if sum(map(len, [*words, *query.filters])) > _LONGEST_QUERY:
        message = f"a query and its filters hold at most {_LONGEST_QUERY:,} characters"
        raise BadInput("bad-query", message)
    if not 1 <= query.limit <= MOST_RECORDS:
        message = f"the limit is from 1 to {MOST_RECORDS:,}. For more, fetch a bulk file's URL."
        raise BadInput("bad-limit", message)
    known = _FILTER_NAMES.get(query.database)
    for name in query.filters:
        if not (known and re.fullmatch(known, name, re.ASCII)):
            raise BadInput("bad-filter", f"{query.database} has no filter called {name}")


def gather(query: Query, get: Callable[[str], Answer]) -> Gathered:
    """Follow the pages to their end, to the limit, or to one that has drifted."""
    database, pager = query.database, _PAGERS[query.database](query)
    found: dict[str, Record] = {}
    telling: list[Page] = []
    path, idle = next(pager), 0
    while True:
        page, headers = get(path)
        if page.error:
            raise Refusal("fetch-refused", f"{database} answered: {page.error[:400]}")
        before = len(found)
        for record in page.records:
            found.setdefault(record.id, record)
        # A page on which the service says that nothing matches is no drift.
        telling += [page] if page.hits != 0 else []
        try:
            path = pager.send((page, headers))
        except StopIteration:
            more = len(found) > query.limit
            break
        if more := len(found) >= query.limit or (page.hits != 0 and not page.records):
            break
        if (idle := 0 if len(found) > before else idle + 1) > 2:
            message = f"{database} promises more after {before:,} records, but sends nothing new"
            raise Refusal("fetch-failed", f"{message}. Try again later.")
    return Gathered(list(found.values())[: query.limit], drift(database, telling), more)


def _total(page: Page) -> int:
    return int(page.onward) if re.fullmatch(r"[0-9]{1,15}", page.onward) else 0


def _escaped(text: str) -> str:
    """Spelled out, since the format rests on it and the verifier imports nothing of the network."""
    return re.sub(r"[^A-Za-z0-9_.~-]+", lambda run: f"%{run[0].encode().hex('%').upper()}", text)


def _encoded(pairs: Mapping[str, object]) -> str:
    joined = "&".join(f"{name}={_escaped(str(value))}" for name, value in pairs.items())
    return joined.replace("%20", "+")


def _segment(text: str) -> str:
    if not text.strip("."):
        raise BadInput("bad-query", f"{text!r} is not a name to look up")
    return _escaped(text)


def _narrowed(query: Query, text: str, term: str) -> str:
    terms = [term.format(name, value) for name, value in sorted(query.filters.items())]
    return " AND ".join([f"({text})", *terms]) if terms else text


def _uniprot(query: Query) -> Pager:
    fields = "accession,id,protein_name,organism_name,gene_names,length"
    asked = {"query": _narrowed(query, query.text, "({}:{})"), "format": "json", "fields": fields}
    cursor = ""
    while True:
        _, headers = yield f"/uniprotkb/search?{_encoded(asked)}{cursor}&size={query.size}"
        if not (link := re.search(r'<([^<>]*)>; *rel="?next', headers.get("link", ""))):
            return
        # Only the cursor is taken, so that a page cannot send us to another host.
        if not (given := re.search(r"[?&](cursor=[A-Za-z0-9_.~%+/=-]+)", link[1])):
            raise Refusal("fetch-failed", "uniprot promises another page, but gives no cursor")
        cursor = f"&{given[1]}"


def _pdb(query: Query) -> Pager:
    start = 0
    while True:
        request = {
            "query": {
                "type": "terminal",
                "service": "full_text",
                "parameters": {"value": query.text},
            },
            "return_type": "entry",
            "request_options": {"paginate": {"start": start, "rows": query.size}},
        }
        text = json.dumps(request, separators=(",", ":"))
        page, _ = yield "/rcsbsearch/v2/query?" + _encoded({"json": text})
        if (start := start + (page.hits or 0)) >= _total(page):
            return


def _ensembl(query: Query) -> Pager:
    others = {**query.filters, "content-type": "application/json"}
    species = _segment(others.pop("species", "homo_sapiens"))
    yield f"/xrefs/symbol/{species}/{_segment(query.text)}?{_encoded(others)}"


def _chembl(query: Query) -> Pager:
    offset = 0
    while True:
        asked = {"q": query.text, "limit": query.size, "offset": offset}
        page, _ = yield "/chembl/api/data/molecule/search.json?" + _encoded(asked)
        if not page.onward:
            return
        offset += page.hits or 0


def _clinvar(query: Query) -> Pager:
    """ESearch gives a page of ids, and ESummary their records."""
    common, start = {"db": "clinvar", "retmode": "json", "tool": "stepseal"}, 0
    term = _narrowed(query, query.text, "{1}[{0}]")
    while True:
        asked = {**common, "term": term, "retstart": start, "retmax": query.size}
        found, _ = yield "/entrez/eutils/esearch.fcgi?" + _encoded(asked)
        if not found.ids:
            return
        yield "/entrez/eutils/esummary.fcgi?" + _encoded({**common, "id": ",".join(found.ids)})
        if (start := start + len(found.ids)) >= _total(found):
            return


def _pubchem(query: Query) -> Pager:
    wanted = "property/Title,MolecularFormula,MolecularWeight,SMILES,InChIKey,IUPACName/JSON"
    if "/" in query.text:  # The server would take it for the end of the name, even if escaped.
        yield f"/rest/pug/compound/name/{wanted}?" + _encoded({"name": query.text})
    else:
        yield f"/rest/pug/compound/name/{_segment(query.text)}/{wanted}"


def _openalex(query: Query) -> Pager:
    fields = "id,doi,display_name,publication_year,cited_by_count,authorships"
    asked = {"search": query.text, "select": fields, "per_page": query.size}
    if query.filters:
        asked["filter"] = ",".join(map(":".join, sorted(query.filters.items())))
    cursor = "*"
    while cursor:
        page, _ = yield "/works?" + _encoded({**asked, "cursor": cursor})
        cursor = page.onward if page.hits else ""


def _arxiv(query: Query) -> Pager:
    text, start = query.text, 0
    if not re.search(r"\b(?:ti|au|abs|co|jr|cat|rn|id|all):", text, re.ASCII):
        text = " AND ".join(f"all:{word}" for word in re.findall(r'"[^"]*"|[^ ]+', text))
    while True:
        asked = {"search_query": _narrowed(query, text, "{}:{}"), "start": start}
        page, _ = yield "/api/query?" + _encoded({**asked, "max_results": query.size})
        if (start := start + (page.hits or 0)) >= _total(page):
            return


_LONGEST_QUERY, _FIELD = 8000, r"[A-Za-z][\w. ]*"
_PAGERS: dict[str, Callable[[Query], Pager]] = {
    "uniprot": _uniprot, "pdb": _pdb, "ensembl": _ensembl, "chembl": _chembl, "clinvar": _clinvar,
    "pubchem": _pubchem, "openalex": _openalex, "arxiv": _arxiv,
}  # fmt: skip
_FILTER_NAMES = {
    "uniprot": _FIELD, "ensembl": "species|object_type", "clinvar": _FIELD, "openalex": _FIELD,
    "arxiv": "ti|au|abs|co|jr|cat|rn",
}  # fmt: skip
