"""Published results, as MRR / Hits@10 with the source. benchmarks.md has the full citations."""

BEST_KNOWN = {
    ("fb15k-237", "transh"): "– / .490 (OpenKE)",
    ("fb15k-237", "transe"): ".313 / .497 (LibKGE)",
    ("fb15k-237", "distmult"): ".343 / .531 (LibKGE)",
    ("fb15k-237", "rescal"): ".368 / .550 (Zhang 2020)",
    ("fb15k-237", "complex"): ".388 / .568 (Chen 2021)",
    ("fb15k-237", "rotate"): ".337 / – (Sun 2019)",
    ("fb15k-237", "tucker"): ".358 / – (Balažević 2019)",
    ("wn18rr", "rotate"): ".477 / – (Sun 2019)",
    ("wn18rr", "tucker"): ".470 / – (Balažević 2019)",
    ("wn18rr", "transh"): "– / .507 (OpenKE)",
    ("wn18rr", "transe"): ".228 / .520 (LibKGE)",
    ("wn18rr", "distmult"): ".452 / .530 (LibKGE)",
    ("wn18rr", "rescal"): ".498 / .577 (Zhang 2020)",
    ("wn18rr", "complex"): ".491 / .571 (Zhang 2020)",
}
# The best MRR of any model.
BEST_ON_SMALL_GRAPHS = {"umls": ".971", "kinships": ".920", "nations": ".827"}

# As quoted in later papers. Results marked † are unconfirmed, so they have no attribution.
PAPERS_ON_WN18 = {
    "transe": "– / .892 (Bordes 2013)",
    "transh": "– / .867 (Wang 2014, uniform negatives)",
    "distmult": ".83 / .942 (Yang 2015)",
    "hole": ".938 / .949 (Nickel 2016)",
    "complex": ".941 / .947 (Trouillon 2016)",
    "analogy": ".942 / .947 †",
    "rescal": ".89 / .928 †",
    "bilinear-linear": ".87 / .916 †",
    "ntn": ".53 / .661 †",
}
