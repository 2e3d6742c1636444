"""Structured pruning, with which `distill --speedup` makes the student from its teacher.

Its files, from the main path down:

    teacher_pruning.py   times the teacher, drops its top layers, and prunes the rest
    cost_model.py        what each part of the int8 graph costs, and so what the student may have
    sample.py            the texts on which the model is measured, and how many the time allows
    curvature.py         runs the model on the sample, to learn which errors of each sublayer matter
    surgeon.py           chooses the heads and the units to remove, and refits the rest
    last_norm.py         makes the new top layer's output suit the teacher's task heads
    sublayers.py         cuts layers, heads and units out of a model's weights
    stored.py            keeps the pruned layers on disk, so that a run resumes from the same ones
    vector_loss.py       the loss term with which the student then learns its teacher's vectors
"""
