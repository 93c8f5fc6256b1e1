from jaxlik._verdict.findings import Findings


def fit_from_starts(engine, series, task, starts, seed):
    return Findings.of(engine.space, task, engine.maximise(series, task))
