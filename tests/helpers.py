"""What the tests of several packages share."""

import pycolmap

import colmap_plugins as cp


def plugin(name="Mine", **hooks):
    return type(name, (), {hook: staticmethod(cp.hookimpl(function)) for hook, function in hooks.items()})()


def planned(path, **options):
    pairs = cp.match(path, dry_run=True, **options).planned_pairs
    distinct = set(map(frozenset, pairs))
    assert len(distinct) == len(pairs)
    return distinct


def stock_pairs(path, kind, **options):
    with pycolmap.Database.open(path) as database:
        name_of = {image.image_id: image.name for image in database.read_all_images()}
        settings = getattr(pycolmap, f"{kind}PairingOptions")(**options)
        pairs = getattr(pycolmap, f"{kind}PairGenerator")(settings, database).all_pairs()
    return {frozenset((name_of[a], name_of[b])) for a, b in pairs if a != b}
