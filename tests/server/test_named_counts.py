from fraudgate.server.named_counts import NamedCounts


def test_workers_that_meet_names_in_different_orders_are_summed_and_a_replacement_carries_on():
    counts = NamedCounts(2, 4, ["matched", "decided"], lambda: ["a", "b", "quiet"])
    for row, names in ((0, "aab"), (1, "ba"), (0, "b")):
        counts.write_to(row)
        for name in names:
            counts.add(name, "decided", 2)
    assert counts.totals() == {
        name: {"matched": 0, "decided": total} for name, total in (("a", 6), ("b", 6), ("quiet", 0))
    }


def test_names_may_come_and_go_without_end_and_one_that_stays_keeps_its_count():
    in_use = ["stays", ""]
    counts = NamedCounts(1, 3, ["matched"], lambda: in_use)
    counts.add("stays", "matched", 5)
    for at in range(1, 50):
        in_use[1] = f"rule-{at}"
        counts.add(in_use[1], "matched", at)
        assert counts.totals() == {"stays": {"matched": 5}, in_use[1]: {"matched": at}}
