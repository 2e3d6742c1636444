"""Temporary: the former methods of `Kind`, each of which calls its replacement.

This is the map for migrating their callers, and is deleted once that is done.
"""

# mypy: ignore-errors

from tfbert.runtime.config import Task
from tfbert.runtime.decoding import Columns


class MovedMethods:
    """Forwards the old names. Where one takes no task, a migrated caller passes its own."""

    @property
    def _task(self):
        from tfbert.kinds import KINDS

        [name] = [name for name, kind in KINDS.items() if kind is self]
        return Task("any", kind=name)

    @property
    def is_calibrated(self):
        return self._task.kind == "classification"

    @property
    def takes_hints(self):
        return self._task.kind == "classification"

    @property
    def exits_early(self):
        return self._task.kind == "classification"

    @property
    def has_margins(self):
        from tfbert.heads.active_learning import supports_active_learning

        return supports_active_learning(self._task)

    @property
    def can_probe(self):
        from tfbert.heads.linear_probe.fitting import can_probe

        return can_probe(self._task)

    @property
    def answers_plot(self):
        from tfbert.reports.task_types import view_of

        return view_of(self._task).predictions_plot_title

    @property
    def baseline_method(self):
        from tfbert.reports.baselines import describe_learned_baseline

        return describe_learned_baseline(self._task)

    @property
    def json_files(self):
        from tfbert.models.prediction_columns import get_json_formats

        return get_json_formats(self._task)

    def padded(self, task, values, filler):
        from tfbert.kinds.unknown_classes import pad_unknown_classes

        return pad_unknown_classes(task, values, filler)

    def probed(self, vectors, targets):
        from tfbert.heads.linear_probe.fitting import select_probe_rows

        return select_probe_rows(self._task, vectors, targets)

    def fit_head(self, head, vectors, targets, start, free):
        from tfbert.heads.linear_probe.fitting import ProbeRows, fit_last_layer

        return fit_last_layer(self._task, head, ProbeRows(vectors, targets), start, free)

    def fit_ngrams(self, task, x, labels):
        from tfbert.heads.ngram_model.fitting import fit_output_models

        return fit_output_models(task, x, labels)

    def calibration_losses(self, task, labels, outputs):
        from tfbert.heads.calibration.temperature import compute_calibration_losses

        return compute_calibration_losses(task, labels, outputs)

    def calibration(self, labels, outputs, weights=None):
        from tfbert.heads.calibration.temperature import fit_logit_scale

        return fit_logit_scale(self._task, labels, outputs, weights)

    def prior_shift(self, task, train, dev, outputs):
        from tfbert.heads.calibration.priors import fit_prior_shift

        return fit_prior_shift(task, train, dev, outputs)

    def balanced(self, task, train, dev, outputs):
        from tfbert.heads.calibration.priors import favour_rare_classes

        return favour_rare_classes(task, train, dev, outputs)

    def bounded(self, task, train_labels):
        from tfbert.heads.calibration.thresholds import limit_to_label_range

        return limit_to_label_range(task, train_labels)

    def tuned(self, task, labels, outputs):
        from tfbert.heads.calibration.thresholds import tune_thresholds

        return tune_thresholds(task, labels, outputs)

    def soft_of_outputs(self, outputs):
        from tfbert.kinds.probabilities import compute_probabilities

        return compute_probabilities(self._task, outputs)

    def soft_of_labels(self, task, labels):
        from tfbert.kinds.probabilities import expand_labels

        return expand_labels(task, labels)

    def known_labels(self, task, labels):
        from tfbert.kinds.probabilities import mark_known_labels

        return mark_known_labels(task, labels)

    def confidence(self, task, outputs):
        from tfbert.kinds.probabilities import compute_confidence

        return compute_confidence(task, outputs)

    def teacher_labels(self, texts, found):
        from tfbert.distillation.soft_labels import combine_teachers

        return combine_teachers(self._task, texts, found)

    def softened(self, taught, temperature):
        from tfbert.distillation.soft_labels import soften_labels

        return soften_labels(self._task, taught, temperature)

    def student_labels(self, task, labels, taught, places, weight):
        from tfbert.distillation.soft_labels import build_student_labels

        return build_student_labels(task, labels, taught, places, weight)

    def hardened(self, soft):
        from tfbert.distillation.soft_labels import harden_labels

        return harden_labels(self._task, soft)

    def columns(self, task, outputs, top_k, min_confidence):
        from tfbert.models.prediction_columns import build_prediction_columns

        return build_prediction_columns(task, outputs, top_k, min_confidence)

    def margins(self, task, outputs):
        from tfbert.heads.active_learning import compute_decision_margins

        return compute_decision_margins(task, outputs)

    def early_exit(self, task, own, whole):
        from tfbert.heads.early_exit import fit_early_exit

        return fit_early_exit(task, own, whole)

    def doubts(self, labels, outputs):
        from tfbert.heads.label_errors import score_label_errors

        return score_label_errors(self._task, labels, outputs)

    def answer_sums(self, task, outputs):
        from tfbert.kinds.metrics import sum_predictions

        return sum_predictions(task, outputs)

    def constant_baseline(self, labels, count):
        from tfbert.reports.baselines import predict_constant_baseline

        return predict_constant_baseline(self._task, labels, count)

    def learned_baselines(self, task, tokenizer, train, labels, unseen, dev):
        from tfbert.reports.baselines import BaselineData, predict_learned_baselines

        return predict_learned_baselines(task, tokenizer, BaselineData(train, labels, unseen, dev))

    def shift_in_words(self, task, output, now, before):
        from tfbert.reports.task_types import view_of

        return view_of(task).describe_shift(output, now, before)

    def remarks(self, task, outputs):
        from tfbert.reports.task_types import view_of

        return view_of(task).list_remarks(outputs)

    def remedy(self, task, labels, outputs):
        from tfbert.reports.task_types import view_of

        return view_of(task).find_remedy(labels, outputs)

    def breakdown(self, task, labels, outputs) -> dict[str, Columns]:
        from tfbert.reports.task_types import view_of

        return view_of(task).build_score_tables(labels, outputs)

    def mistakes(self, task, labels, outputs):
        from tfbert.reports.task_types import view_of

        return view_of(task).score_mistakes(labels, outputs)

    def show(self, task, labels, outputs):
        from tfbert.reports.task_types import view_of

        return view_of(task).build_mistake_columns(labels, outputs)

    def marked(self, task, texts, label, output):
        from tfbert.reports.task_types import view_of

        return view_of(task).mark_texts(texts, label, output)

    def confusion(self, task, labels, outputs):
        from tfbert.reports.task_types import view_of

        return view_of(task).build_confusion(labels, outputs)

    def draw_labels(self, axes, task, by_split):
        from tfbert.reports.task_types import view_of

        return view_of(task).draw_labels(axes, by_split)

    def draw_answers(self, axes, task, labels, outputs):
        from tfbert.reports.task_types import view_of

        return view_of(task).draw_predictions(axes, labels, outputs)

    def served(self, task, outputs, ops):
        from tfbert.exports.savedmodel_outputs import build_signature_outputs

        return build_signature_outputs(task, outputs, ops)

    def transformers_model(self, task):
        from tfbert.exports.transformers_heads import describe_transformers_head

        return describe_transformers_head(task)

    def answer_in_words(self, task, quote):
        from tfbert.exports.transformers_heads import describe_prediction

        return describe_prediction(task, quote)

    @property
    def check(self):
        return self.find_key_problem

    @property
    def takes_names(self):
        return self.accepts_label_names

    @property
    def fitted(self):
        return self.fit_task

    @property
    def parse(self):
        return self.parse_labels

    @property
    def parse_new(self):
        return self.parse_new_labels

    @property
    def review(self):
        return self.check_labels

    @property
    def spell(self):
        return self.format_labels

    @property
    def class_ids(self):
        return self.get_class_ids

    @property
    def strata(self):
        return self.assign_strata

    @property
    def class_rows(self):
        return self.group_rows_by_class

    @property
    def label_feature(self):
        return self.get_label_feature

    @property
    def as_labelled(self):
        return self.align_texts

    @property
    def targets(self):
        return self.build_targets

    @property
    def lost_labels(self):
        return self.find_lost_labels

    @property
    def other_features(self):
        return self.build_extra_features

    @property
    def from_records(self):
        return self.infer_task_from_targets

    @property
    def head(self):
        return self.build_head_config

    @property
    def output_names(self):
        return self.get_output_names

    @property
    def shared_outputs(self):
        return self.match_outputs

    @property
    def training_loss(self):
        return self.compute_training_loss

    @property
    def soft_loss(self):
        return self.compute_soft_loss

    @property
    def label_count(self):
        return self.count_labels

    @property
    def from_sums(self):
        return self.compute_metrics

    @property
    def losses(self):
        return self.compute_losses

    @property
    def errors(self):
        return self.compute_errors

    @property
    def normalized(self):
        return self.normalize_metric

    @property
    def as_examples(self):
        return self.treat_records_as_examples

    @property
    def window_targets(self):
        return self.build_window_targets

    @property
    def answers_once(self):
        return self.is_sequence_level
