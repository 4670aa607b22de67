"""Each service's address, pace and page size, as its own documentation gives them."""

from msgspec import Struct

from ...verify.errors import BadInput


class Service(Struct):
    base: str
    interval: float = 0
    page_size: int = 1
    answers: tuple[int, ...] = (200,)
    busy: tuple[int, ...] = ()
    """Statuses besides the usual ones that mean: try again."""
    key_variable: str | None = None
    pages_by_link: bool = False


SERVICES = {
    "uniprot": Service("https://rest.uniprot.org", 0.1, 500, pages_by_link=True),
    "pdb": Service("https://search.rcsb.org", 0.25, 1000, answers=(200, 204)),
    "ensembl": Service("https://rest.ensembl.org", 1 / 15),
    "chembl": Service("https://www.ebi.ac.uk", 0.2, 1000),
    "clinvar": Service("https://eutils.ncbi.nlm.nih.gov", 1 / 3, 200, key_variable="NCBI_API_KEY"),
    "pubchem": Service("https://pubchem.ncbi.nlm.nih.gov", 0.2, answers=(200, 404)),
    "openalex": Service(
        "https://api.openalex.org", 0.1, 100, busy=(403,), key_variable="OPENALEX_API_KEY"
    ),
    "arxiv": Service("https://export.arxiv.org", 3, 1000),
}


def service_called(database: str) -> Service:
    if database not in SERVICES:
        message = f"{database} is no service that Stepseal knows. Give one of {', '.join(SERVICES)}"
        raise BadInput("unknown-service", f"{message}, or an https:// address.")
    return SERVICES[database]
