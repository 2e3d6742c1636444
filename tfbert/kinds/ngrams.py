from tfbert.heads.ngram_model.fitting import NGRAMS_ALONE as NGRAMS_ALONE  # noqa: I001  # fmt: skip  # MOVED
from tfbert.heads.ngram_model.fitting import fit_ngram_model as fit_ngram_head  # noqa: F401  # fmt: skip  # MOVED
from tfbert.heads.ngram_model.fitting import compute_ngram_outputs as ngram_outputs  # noqa: F401  # fmt: skip  # MOVED
from tfbert.heads.ngram_model.fitting import cross_validate_ngrams as out_of_fold  # noqa: F401  # fmt: skip  # MOVED
