"""The main table and the ablation table, worked by hand."""

from pathlib import Path

from samples import sweep_row

from unida import sweep
from unida.sweeps.paper_tables import ablation_tables, main_tables
from unida.sweeps.typesetting import as_latex


def runs_of(variant, weight, snd, known, unknown, h_score, **more):
    """Under OPDA on two tasks, of which the second scores 2 more. Under PDA, the accuracy is `known`."""
    more |= {"point": {"weight": weight}, "selection": "snd", "image_sizes": [224]}
    runs = []
    for source, gain in (("amazon", 0), ("dslr", 2)):
        scores = {"known_accuracy": known + gain, "unknown_accuracy": unknown + gain, "h_score": h_score + gain}
        closed = {"known_accuracy": known, "closed_set_accuracy": known}
        runs.append(sweep_row(variant, scores | {"snd": snd}, source=source, split="office31-opda", **more))
        runs.append(sweep_row(variant, closed | {"snd": -snd}, source=source, split="office31-pda", **more))
    return runs


ABLATION = {"full_variant": "ours", "is_ablation": True}
RUNS = [
    *runs_of("baseline", None, 9, 60, 60, 60),
    *runs_of("ours", 1, 3, 95, 95, 95, latex_name=r"\ours"),
    *runs_of("ours", 2, 4, 90, 80, 84, latex_name=r"\ours"),
    *runs_of("w/o X", 1, 7, 20, 99, 33, **ABLATION),
    *runs_of("w/o X", 2, 6, 30, 90, 45, **ABLATION),
]


def test_the_main_table_has_each_method_at_its_label_free_setting():
    opda, pda = main_tables(RUNS)
    assert opda.title == "H-score on Office-31 (OPDA)"
    assert opda.header == ["", "A→W", "D→W", "Avg"]
    assert [row.texts for row in opda.rows] == [
        ["baseline", "60.0", "62.0", "61.0"],
        ["ours", "84.0", "86.0", "85.0"],
    ]
    assert "Chosen without target labels, by soft neighbourhood density: ours, weight=2." in opda.notes
    assert "Run on net at 224 pixels, cached. Last step, 1 seed." in opda.notes
    assert pda.rows[1].texts == ["ours", "95.0", "95.0", "95.0"]


def test_the_ablation_is_at_the_setting_of_the_full_method():
    (table,) = ablation_tables(RUNS)
    assert table.header == ["", "OPDA K", "OPDA U", "OPDA H", "PDA Acc."]
    assert [row.texts for row in table.rows] == [
        ["w/o X", "31.0", "91.0", "46.0", "20.0"],
        ["ours", "91.0", "81.0", "85.0", "95.0"],
    ]
    latex = as_latex([table]).splitlines()
    assert r" & \multicolumn{3}{c}{OPDA} & \multicolumn{1}{c}{PDA} \\" in latex
    assert r" & K & U & H & Acc. \\" in latex
    assert r"\ours & \textbf{91.0} & 81.0 & \textbf{85.0} & \textbf{95.0} \\" in latex


def test_a_quoted_method_that_is_better_gets_the_bold():
    opda, _ = main_tables([run | {"quoted": True} for run in RUNS])
    bold = {opda.rows[place].name for place, column in opda.best() if column == 1}
    assert bold == {"UniOT‡"}  # Its 98.8 from dslr to webcam.


def test_semantic_recovery_has_the_columns_of_its_own_paper():
    names = ("os_star", "os_diamond", "os", "recovery_s", "recovery_u", "recovery_h", "h_score")
    full, less = (dict(zip(names, range(first, first + 7), strict=True)) for first in (50, 20))
    runs = [sweep_row("ours", full), sweep_row("w/o X", less, **ABLATION)]
    open_set, recovery = main_tables(runs)
    assert open_set.header[1:4] == ["amazon → webcam OS*", "amazon → webcam OS◇", "amazon → webcam OS"]
    assert open_set.rows[0].texts[:4] == ["ours", "50.0", "51.0", "52.0"]
    assert recovery.header[4:] == ["Avg S", "Avg U", "Avg H"]
    assert recovery.rows[0].texts[4:] == ["53.0", "54.0", "55.0"]
    (ablation,) = ablation_tables(runs)
    assert ablation.header == ["", "OS*", "OS◇", "OS", "S", "U", "H"]
    assert ablation.rows[0].texts == ["w/o X", "20.0", "21.0", "22.0", "23.0", "24.0", "25.0"]


def test_variants_with_identical_predictions_are_named(stores, caplog):
    variants = {"plain": {}, "idle": {"search": "exact"}, "strict": {"reject": 0.8}}
    sweep({"tasks": [stores], "variants": variants}, "out", report=False)
    said = "'idle' and 'plain' gave identical predictions"
    assert caplog.text.count("identical") == 1
    assert said in caplog.text
    assert "`idle' and `plain' gave identical predictions" in Path("out/ablation-table.tex").read_text()
    sweep({"tasks": [stores], "variants": {"plain": {}}}, "out", report=False)
    assert not Path("out/ablation-table.tex").exists()
    assert Path("out/earlier/1/ablation-table.tex").exists()


def test_only_a_wide_table_spans_both_columns_of_a_page():
    assert r"\begin{table}" in as_latex(main_tables(RUNS))
    wordy = [run | {"variant": run["variant"] * 20} for run in runs_of("baseline", None, 9, 60, 60, 60)]
    assert r"\begin{table*}" in as_latex(main_tables(wordy))
