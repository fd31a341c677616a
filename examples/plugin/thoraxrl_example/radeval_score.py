"""Any of RadEval's scorers as a reward or a metric. The default is agreement on CheXbert's 14 labels."""


class RadEvalScore:
    """`key` picks one of the scores that the `metric` gives for each report."""

    def __init__(self, metric: str = "f1chexbert", key: str = "f1chexbert_sample_acc_all") -> None:
        from radeval import RadEval  # pip install radeval

        self.scorer, self.key = RadEval(metrics=[metric], per_sample=True, show_progress=False), key

    def __call__(self, completions: list[str], references: list[str]) -> list[float]:
        return self.scorer(refs=references, hyps=completions)[self.key]
