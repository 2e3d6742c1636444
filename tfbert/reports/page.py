"""A run's report.html: of fine-tuning, with a student's section, or of pretraining."""

import shlex
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import zip_longest
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
import pandas as pd

from tfbert.data.records.row_files import build_place_column, get_texts
from tfbert.heads.label_errors import score_label_errors
from tfbert.io.console import format_table, restore_urls, say, wrap_paragraph
from tfbert.io.json_and_toml import read_json, write_json
from tfbert.io.output_file import atomic_file
from tfbert.kinds import kind_of
from tfbert.kinds.confidence_intervals import RESAMPLES
from tfbert.kinds.pretraining_metrics import bootstrap_pretraining
from tfbert.models.engines import EngineUse, choose_engine
from tfbert.models.load import open_model
from tfbert.models.model import Model
from tfbert.models.prediction import build_pipeline
from tfbert.models.run.comparison import StudentComparison, System, read_comparison
from tfbert.models.run.description import Run
from tfbert.models.run.files import DETAILS_FILE, METRICS_FILE, REPORT_FILE
from tfbert.models.run.results import (
    Kept,
    Outputs,
    Results,
    TrainSummary,
    read_baselines,
    wants_baselines,
)
from tfbert.reports.baselines import describe_learned_baseline
from tfbert.reports.drawing import MAX_ANNOTATED_CLASSES
from tfbert.reports.findings import (
    BEATS,
    NO_SCORE,
    WORSE,
    Comparison,
    Findings,
    SplitResult,
    advise,
    assess,
    by_threshold,
    calibration_sentence,
    confidence_of,
    details,
    distinct,
    judgement,
    kept_weights,
    lead,
    opening,
    score_table,
    standing,
    summary,
    verdict,
)
from tfbert.reports.marked_text import MarkedText, mark_spans
from tfbert.reports.plots import answers_plot, confidence_plot, curves_plot, labels_plot, speed_plot
from tfbert.reports.task_types import view_of
from tfbert.runtime.arrays import array_to_column, column_to_array
from tfbert.runtime.cleaning import clean_texts
from tfbert.runtime.errors import counted
from tfbert.runtime.evidence import places_of
from tfbert.runtime.task import Task

_MISTAKES_SHOWN, _SUSPECTS_A_SPLIT = 10, 6
_TERM_TITLES = {"loss_weight": "Learned weight, 1 / (2 s²)", "smart": "SMART's term, unweighted"}
_DELETIONS, _EVIDENCE_FLOPS = 16, 6e11  # which take a few seconds

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("tfbert.reports"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.filters["tone"] = lambda words: {BEATS: "good", WORSE: "bad"}.get(words, "unclear")


def write_finetuning_report(run: Run, results: Results) -> None:
    """The summary is printed first, so that a failure to draw the page does not lose it."""
    metrics = read_json(run.folder / METRICS_FILE)
    findings = [
        assess(
            t,
            results.outputs[t.name],
            results.summaries[t.name],
            read_baselines(run, t),
            wants_baselines(run),
        )
        for t in run.tasks
    ]
    advice = advise(run, results, findings)
    say(text := summary(findings, metrics, results.kept, advice))
    if comparison := read_comparison(run):
        say(student_summary(comparison, findings))
    write_json(run.folder / DETAILS_FILE, details(results, findings, text))

    model = open_model(run.folder).load()
    combined = {"overall": "Overall score"} if len(findings) > 1 else {}
    if terms := _term_titles(run, results):
        combined |= {"loss": "The loss that is minimised"}
    worst = min(map(standing, findings), key=lambda words: (words != WORSE, words == BEATS))
    fields = {
        "opening": opening(findings),
        "standing": worst,
        "folder": shlex.quote(str(run.folder)),
        "metrics": metrics,
        "advice": advice,
        "baselines": list(dict.fromkeys(describe_learned_baseline(task) for task in run.tasks)),
        "sections": [
            _section(each, results, model)
            | {"student": comparison and student_section(comparison, each)}
            for each in findings
        ],
        "leaks": comparison.leaks if comparison else (),
        "combined_curves": _curves(results, combined, terms),
    }
    write_page("finetuning", run, results, fields)


def mistakes(
    task: Task, scored: SplitResult, model: Model | None = None
) -> dict[str, dict[str, Any]]:
    """The worst of each list that suits the task, by its title. Copies of a text count once."""
    kind, worst, lists = kind_of(task), {}, {}
    for title, badness in view_of(task).score_mistakes(scored.labels, scored.outputs).items():
        ranked = scored.rows.iloc[np.argsort(-badness, kind="stable")[: np.count_nonzero(badness)]]
        worst[title] = distinct(ranked).head(_MISTAKES_SHOWN)
    # The lists take turns, in case there is no time for all.
    order = [n for turn in zip_longest(*(r.index for r in worst.values())) for n in turn]
    places = list(dict.fromkeys(n for n in order if n is not None))
    marked = _with_evidence(model, task, scored, places) if model and kind.is_sequence_level else {}
    for title, rows in worst.items():
        labels, outputs = scored.labels[rows.index], scored.outputs[rows.index]
        shown, given = (
            view_of(task).build_mistake_columns(labels, outputs),
            zip(*get_texts(rows), strict=True),
        )
        texts = map(marked.get, rows.index, map(view_of(task).mark_texts, given, labels, outputs))
        lists[title] = {**build_place_column(rows), **shown, "text": list(texts)}
    return lists


def _with_evidence(
    model: Model, task: Task, scored: SplitResult, places: list[int]
) -> dict[int, list[MarkedText]]:
    """The texts of the first of these rows, with the words marked that weighed most."""
    texts, config = clean_texts(task, get_texts(scored.rows.iloc[places])), model.encoder
    words = np.array([len(" ".join(row).split()) for row in zip(*texts, strict=True)], int)
    lengths = np.minimum(1.4 * words, model.layout.max_seq_length)
    tokens = np.minimum(words, 2 * _DELETIONS) * lengths
    a_token = 24 * config.num_hidden_layers * config.hidden_size**2
    if not (count := int((a_token * tokens.cumsum() <= _EVIDENCE_FLOPS).sum())):
        return {}
    # `task` may have classes that the model lacks.
    own, texts = model.find_task(task.name), [column[:count] for column in texts]
    outputs = scored.outputs[places[:count], : model.config.head(own.name).outputs]
    pipeline = build_pipeline(model, choose_engine(model, EngineUse.CPU), own, quiet=True)
    found = pipeline.attribute_words(texts, outputs, _DELETIONS)

    def marked(text: str, words: Sequence[str]) -> MarkedText:
        [(focus, _), *_] = [*places_of(words[:1], text), (0, 0)]
        return mark_spans("", text, [(*place, "") for place in places_of(words, text)], focus)

    return {places[n]: [marked(column[n], found[n]) for column in texts] for n in range(count)}


def _overview_table(overview: Mapping[str, Any]) -> dict[str, list[Any]]:
    names = sorted(overview, key=lambda name: -overview[name][0])
    sizes, surest, least = map(list, zip(*map(overview.__getitem__, names), strict=True))
    shares = [f"{size:,} ({size / sum(sizes):.0%})" for size in sizes]
    return {"class": names, "texts": shares, "its surest": surest, "its least sure": least}


def _words_table(words: Mapping[str, Any] | None) -> dict[str, list[str]] | None:
    if not words:
        return None
    order = list(words)
    if len(order) > MAX_ANNOTATED_CLASSES:  # the likeliest leaks first
        order.sort(key=lambda name: words[name][0][2] - words[name][0][1])
    firsts = (words[name][0] for name in order)
    return {
        "class": order,
        "words": [", ".join(word[:30] for word, *_ in words[name]) for name in order],
        "the first stands in": [f"{a:.0%} of its rows, {b:.0%} of others" for _, a, b in firsts],
    }


def _suspects(findings: Findings, train: pd.DataFrame | None) -> dict[str, Any]:
    """The labels that the model disputes the most, in each split."""
    task = findings.task
    parts = {} if train is None else {"train": train}
    for each in findings.scored:
        labels, outputs = array_to_column(each.labels), array_to_column(each.outputs)
        parts[each.split] = each.rows.assign(label=labels, output=outputs)
    rows = pd.concat(parts, names=["split"])
    rows = rows.assign(
        doubt=score_label_errors(
            task, column_to_array(rows["label"]), column_to_array(rows["output"])
        )
    )
    rows = rows[rows["doubt"] > 0].sort_values("doubt", ascending=False, kind="stable")
    # Training has pulled the model towards the train labels, so those compete only with each other.
    rows = distinct(rows).groupby("split", sort=False).head(_SUSPECTS_A_SPLIT)
    if rows.empty:
        return {"text": []}
    rows = rows.reset_index("split").sort_values("split", ascending=False, kind="stable")
    shown = view_of(task).build_mistake_columns(
        column_to_array(rows["label"]), column_to_array(rows["output"])
    )
    texts = list(zip(*clean_texts(task, get_texts(rows)), strict=True))
    rows.attrs = findings.scored[-1].rows.attrs
    places = build_place_column(rows) | ({"split": list(rows["split"])} if len(parts) > 1 else {})
    return {**places, **shown, "text": texts}


def _term_titles(run: Run, results: Results) -> dict[str, str]:
    """The titles of the curves that the loss has beside the tasks' scores, by their tags' ends."""
    scores = {"loss", *(name for task in run.tasks for name in kind_of(task).metrics)}
    tags = sorted({tag for point in results.history for tag in point.values if "/" in tag})
    names = (tag.partition("/")[2] for tag in tags)
    return {name: _TERM_TITLES.get(name, name) for name in names if name not in scores}


def _curves(results: Results, titles: Mapping[str, str], by_task: Any = None) -> str | None:
    """A run without steps has none."""
    has_any = titles and any(point.step for point in results.history)
    return curves_plot(results.history, titles, results.kept.step, by_task) if has_any else None


def _section(findings: Findings, results: Results, model: Model) -> dict[str, Any]:
    task, summary = findings.task, results.summaries[findings.task.name]
    metrics = {"loss": "loss", **kind_of(task).metrics}
    curves = _curves(results, {f"{task.name}/{m}": title for m, title in metrics.items()})
    return task_section(findings, summary, model) | {"curves": curves}


def task_section(findings: Findings, summary: TrainSummary, model: Model) -> dict[str, Any]:
    """What a page shows of a task's answers. `tables` are any that its run stores."""
    task, scored, kind = findings.task, findings.headline, kind_of(findings.task)
    has_labels = all(map(len, findings.labels.values())) and not findings.overview
    section = {
        "task": task,
        "kind": kind,
        "view": view_of(task),
        "findings": findings,
        "verdict": verdict(findings),
        "standing": standing(findings),
        "histogram": has_labels and labels_plot(task, findings.labels),
        "words": _words_table(summary.class_words),
        "overview": findings.overview and _overview_table(findings.overview),
        **dict.fromkeys(("curves", "student")),
    }
    if scored is None:
        return section
    if sure := confidence_of(task, scored):
        section["confidence"] = {
            "words": calibration_sentence(*sure),
            "image": confidence_plot(*sure),
            "table": by_threshold(*sure),
        }
        errors = summary.label_errors
        section["suspects"] = _suspects(findings, errors.rows if errors else None)
        section["train_checked"] = errors.checked_rows if errors else 0
    return section | {
        "answers": answers_plot(task, scored.labels, scored.outputs),
        "breakdown": view_of(task).build_score_tables(scored.labels, scored.outputs),
        "mistakes": mistakes(task, scored, model),
    }


# --- A student beside its teachers and the baselines: score, size and speed


def student_summary(comparison: StudentComparison, findings: Sequence[Findings]) -> str:
    parts = []
    for each in findings:
        if each.headline and (systems := _student_systems(comparison, each)):
            columns = _student_columns(each, systems)
            rows = [list(columns), *zip(*columns.values(), strict=True)]
            title = f"The {each.task.title}, beside its teacher, on {each.headline.split}"
            parts.append(f"{title}:\n{format_table(rows)}")
    return "".join(f"{part}\n\n" for part in [*parts, *comparison.leaks]).rstrip() + "\n"


def student_section(comparison: StudentComparison, findings: Findings) -> dict[str, Any]:
    section: dict[str, Any] = {"texts": comparison.texts[findings.task.name]}
    if systems := _student_systems(comparison, findings):
        metric = findings.task.metric
        title = kind_of(findings.task).metrics[metric]
        section["table"] = _student_columns(findings, systems)
        section["image"] = speed_plot(systems, metric, title)
    return section


def _student_systems(comparison: StudentComparison, findings: Findings) -> list[System]:
    """With the baseline that is best by the task's own metric."""
    task, scored = findings.task, findings.headline
    if scored is None or task.name not in comparison.systems:
        return []
    name, _ = lead(scored, task.metric)
    cost = comparison.baseline_costs.get(task.name)
    cost = cost if cost and name.startswith(cost.name) else System(name, {}, None, None)
    scores = {metric: each.bounded for metric, each in scored.systems[name].items()}
    return [*comparison.systems[task.name], replace(cost, name=name, scores=scores)]


def _student_columns(findings: Findings, systems: Sequence[System]) -> dict[str, list[str]]:
    columns = {"": [each.name for each in systems]}
    for metric in systems[0].scores:
        title = kind_of(findings.task).metrics[metric]
        columns[title] = [str(each.scores[metric]) for each in systems]
    return columns | {
        "MB": [f"{each.size / 1e6:,.1f}" if each.size else "" for each in systems],
        "texts a second": [f"{e.texts_a_second:,.0f}" if e.texts_a_second else "" for e in systems],
    }


# --- What pretraining gained: MLM and NSP before and after


BEFORE, AFTER = "Before", "After"


@dataclass(frozen=True)
class Gain:
    split: str
    records: int
    heads: dict[str, Comparison]


def gains_of(outputs: Outputs) -> list[Gain]:
    """For dev and test, where they have records."""
    gains = []
    for split in ("dev", "test"):
        if not (tables := [by_split[split] for by_split in outputs.values() if split in by_split]):
            continue
        heads: dict[str, Comparison] = defaultdict(dict)
        for column in tables[0]:
            head, when = column.split()
            heads[head][when.capitalize()] = bootstrap_pretraining(
                [column_to_array(t[column]) for t in tables]
            )
        gains.append(Gain(split, sum(map(len, tables)), dict(heads)))
    return gains


def pretraining_verdict(gains: Sequence[Gain]) -> tuple[str | None, str]:
    """How the model stands to the one that it started from, and that in a sentence."""
    if not gains:
        return None, NO_SCORE
    last = gains[-1]
    before, after = (last.heads["mlm"][when]["loss"] for when in (BEFORE, AFTER))
    judged, change = judgement(before - after, last.records), after - before
    words = {BEATS: "lowered", WORSE: "raised"}.get(judged, "did not clearly change")
    return judged, (
        f"Pretraining {words} the {last.split} MLM loss: it differs by {change:+}. "
        "Only fine-tuning shows whether that helps a task."
    )


def pretraining_summary(gains: Sequence[Gain], kept: Kept) -> str:
    tables = [
        f"{head.upper()}, on {counted(each.records, f'{each.split} record')}, "
        f"with 95% intervals:\n{score_table(systems, {})}"
        for each in gains[-1:]
        for head, systems in each.heads.items()
    ]
    parts = [f"\n{kept_weights(kept)}", *tables, wrap_paragraph(pretraining_verdict(gains)[1])]
    return "\n\n".join(parts) + "\n"


def write_pretraining_report(run: Run, results: Results) -> None:
    gains = gains_of(results.outputs)
    say(pretraining_summary(gains, results.kept))
    curves = {
        head: _curves(results, {f"{head}/{name}": name for name in ("loss", "accuracy")})
        for head in ("mlm", "nsp")[: 1 + run.model.nsp]
    }
    judged, words = pretraining_verdict(gains)
    fields = {"opening": words, "standing": judged, "gains": gains, "curves": curves}
    write_page("pretraining", run, results, fields)


# --- What every page has. Whatever a field holds stays text.


_TRAINING_CURVES = {
    "learning_rate": "Learning rate",
    "gradient_norm": "Gradient norm, before clipping",
    "examples_per_second": "Examples a second",
}


def write_page(template: str, run: Run, results: Results, fields: dict[str, Any]) -> None:
    shared = {
        "run": run,
        "name": run.folder.resolve().name,
        "description": results.description,
        "warnings": results.warnings,
        "devices": results.devices,
        "kept": kept_weights(results.kept),
        "resamples": f"{RESAMPLES:,}",
        "training_curves": _curves(results, _TRAINING_CURVES),
    }
    write_html(run.folder / REPORT_FILE, template, shared | fields)


def write_html(path: Path, template: str, fields: Mapping[str, Any]) -> None:
    page = _TEMPLATES.get_template(f"{template}.html.jinja").render(fields)
    with atomic_file(path) as partial:
        partial.write_text(restore_urls(page), encoding="utf-8")
