"""Makes the batches of training, and hands them to the step's graph.

A step's batch depends only on the seed and the step's number, so a run can resume anywhere.

    batch.py          what a batch holds
    order.py          which records each batch reads
    finetuning.py     the batches of fine-tuning, for one task or several
    pretraining.py    the batches of MLM and NSP, with dynamic masking
    augmentation.py   swapped pairs and token dropout
    queue.py          the coming steps' batches, which another thread makes ahead
    stacking.py       the batches of many steps as the arguments of one call
"""
