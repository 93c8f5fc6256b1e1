"""Rewrites what only XLA could run, or run well, in steps that every back end takes."""

from jaxlik._errors import ModelError
from jaxlik._trace.complexes import in_real_parts, is_complex
from jaxlik._trace.draws import is_random, with_fixed_draws
from jaxlik._trace.matrices import with_small_matrices
from jaxlik._trace.odeint import with_open_odeint
from jaxlik._trace.program import Program

MOST_STEPS = 20_000


def require_at_most(most: int, program: Program) -> None:
    """Refuse a program that would take many minutes to compile."""
    if (count := sum(1 for _ in program.walk())) > most:
        raise ModelError(
            f"The function unrolls into {count:,} operations, which is too many to compile. A Python loop is copied "
            "once for each of its turns. Write it with jax.lax.scan, or as operations on whole arrays."
        )


def in_plain_steps(program: Program) -> Program:
    """Each rewrite runs only on a program that needs it."""
    require_at_most(MOST_STEPS, program)
    names = {step.name for step in program.walk()}
    if "custom_vjp_call" in names:
        program = with_open_odeint(program)
    if names & {"eigh", "expm", "svd"}:
        program = with_small_matrices(program)
    if any(map(is_random, program.steps)):
        program = with_fixed_draws(program)
    if any(is_complex(value) for step in program.walk() for value in step.inputs):
        program = in_real_parts(program)
    return program
