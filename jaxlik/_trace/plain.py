"""Rewrites what only XLA could run, or run well, in steps that every back end takes."""

from jaxlik._trace.complexes import in_real_parts, is_complex
from jaxlik._trace.draws import is_random, with_fixed_draws
from jaxlik._trace.matrices import with_small_matrices
from jaxlik._trace.odeint import with_open_odeint
from jaxlik._trace.program import Program
from jaxlik._trace.size import MOST_STEPS, require_at_most


def in_plain_steps(program: Program) -> Program:
    """Each rewrite runs only on a program that needs it."""
    names = [step.name for step in program.walk()]
    require_at_most(MOST_STEPS, len(names))
    if "custom_vjp_call" in names:
        program = with_open_odeint(program)
    if not {"eigh", "expm", "svd"}.isdisjoint(names):
        program = with_small_matrices(program)
    if any(map(is_random, program.steps)):
        program = with_fixed_draws(program)
    if any(is_complex(value) for step in program.walk() for value in step.inputs):
        program = in_real_parts(program)
    return program
