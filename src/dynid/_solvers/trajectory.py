"""The trajectory problem: the states are unknowns beside the parameters."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from dynid._dynamics.interface import Dynamics
from dynid._dynamics.kernels import advance_each, linearise_each, route_each
from dynid._dynamics.stage import Track
from dynid._solvers.loop import Problem
from dynid._solvers.misfit import Misfit
from dynid._solvers.normal import Normal
from dynid._solvers.unknowns import Point
from dynid._types import Floats

_SEGMENTS_AT_ONCE = 2048


@dataclass(eq=False, kw_only=True)
class _Linearised(Normal):
    defects: Floats
    defect_jacobian: Floats


class Trajectory(Problem):
    """The data misfit plus the defects ``stiffness * (step(x[k]) - x[k+1])``.

    There is a node every `stride` rows of each track, and a free run from each node to the next. A defect is
    weighted like white process noise, by the inverse root of its interval.
    `start_penalty` pulls the first node of each track towards zero, so that unobserved states stay defined.
    """

    def __init__(
        self,
        dynamics: Dynamics,
        tracks: Sequence[Track],
        misfit: Misfit | None = None,
        *,
        stiffness: float = 1.0,
        stride: int = 1,
        start_penalty: float = 0.0,
    ) -> None:
        self.dynamics, self.misfit, self.stride = dynamics, misfit or Misfit(), stride
        self.stiffness, self.start_penalty = stiffness, start_penalty
        self.drive = np.concatenate([segments(track.drive, stride, 0.0) for track in tracks])
        self.measured = np.concatenate([segments(track.outputs, stride, np.nan) for track in tracks])
        ends = np.cumsum([-(-len(track) // stride) for track in tracks])
        self.firsts = np.concatenate([[0], ends[:-1]])
        intervals = self.drive[:, :, -1].sum(axis=1) if dynamics.continuous else np.full(ends[-1], float(stride))
        self.links = 1 / np.sqrt(np.maximum(intervals, 1e-2))[:, None]
        self.links[ends - 1] = 0.0
        self.measurements = int((~np.isnan(self.measured)).sum())
        self._last: tuple[Point, Floats, Floats] | None = None

    def with_weights(self, stiffness: float, start_penalty: float) -> Self:
        other = copy.copy(self)
        other.stiffness, other.start_penalty = stiffness, start_penalty
        return other

    def residuals(self, point: Point) -> tuple[Floats, Floats]:
        """The outputs [node, row, output], and the defects before `stiffness`."""
        if self._last is None or self._last[0] is not point:
            dynamics, x = self.dynamics.with_theta(point.theta), point.states
            outputs = np.empty(self.measured.shape)
            for row in range(self.stride):
                x, outputs[:, row] = advance_each(dynamics, x, self.drive[:, row])
            gaps = x.copy()
            gaps[:-1] -= point.states[1:]
            self._last = point, outputs, np.where(self.links > 0, self.links * gaps, 0.0)
        return self._last[1:]

    def rows(self, point: Point) -> tuple[Floats, Floats]:
        """The states and the outputs on every row of every segment."""
        dynamics, states = self.dynamics.with_theta(point.theta), [point.states]
        for row in range(self.stride - 1):
            states.append(advance_each(dynamics, states[-1], self.drive[:, row])[0])
        outputs = self.residuals(point)[0]
        return np.stack(states, axis=1).reshape(-1, dynamics.states), outputs.reshape(-1, dynamics.outputs)

    def cost(self, point: Point) -> float:
        outputs, defects = self.residuals(point)
        starts = point.states[self.firsts]
        pulls = self.stiffness**2 * np.vdot(defects, defects) + self.start_penalty * np.vdot(starts, starts)
        return self.misfit.weigh(outputs, self.measured)[2] + float(pulls)

    def _sweep(self, dynamics: Dynamics, x: Floats, drive: Floats, factors: Floats) -> Floats:
        """The weighted Jacobian of some segments' outputs and then of their ends, by [own node, theta]."""
        n, m, columns = dynamics.states, dynamics.outputs, dynamics.states + len(dynamics.theta)
        carried: Floats = np.broadcast_to(np.eye(n, columns), (len(x), n, columns))
        jacobian = np.empty((*factors.shape, columns))
        for row in range(self.stride):
            local = linearise_each(dynamics, x, drive[:, row])
            response = local[..., :-1]
            if row:
                response = local[..., :n] @ carried
                response[..., n:] += local[..., n:-1]
            carried, output = route_each(dynamics, response, carried)
            x, rows = route_each(dynamics, local[..., -1], x)[0], slice(row * m, (row + 1) * m)
            np.multiply(output, factors[:, rows, None], out=jacobian[:, rows])
        np.multiply(carried, factors[:, -n:, None], out=jacobian[:, -n:])
        return jacobian

    def linearise(self, point: Point) -> Normal:
        dynamics = self.dynamics.with_theta(point.theta)
        (nodes, n), size = point.states.shape, len(point.theta)
        outputs, defects = self.residuals(point)
        errors, factors, _ = self.misfit.weigh(outputs, self.measured)
        weights, defects = self.stiffness * self.links, self.stiffness * defects
        residuals = np.concatenate([errors.reshape(nodes, -1), defects], axis=1)
        factors = np.concatenate([factors.reshape(nodes, -1), np.repeat(weights, n, axis=1)], axis=1)
        by_node, ends = np.empty((nodes, n, n + size)), np.empty((nodes, n, n + size))
        gram, gradient, node_gradient = np.zeros((size, size)), np.zeros(size), np.empty((nodes, n))
        block = max(_SEGMENTS_AT_ONCE // self.stride, 256)
        for start in range(0, nodes, block):
            part = slice(start, start + block)
            jacobian = self._sweep(dynamics, point.states[part], self.drive[part], factors[part])
            ends[part] = jacobian[:, -n:]
            np.matmul(jacobian[..., :n].transpose(0, 2, 1), jacobian, out=by_node[part])
            pulls = (residuals[part, None] @ jacobian)[:, 0]
            node_gradient[part] = pulls[:, :n]
            gradient += pulls[:, n:].sum(axis=0)
            flat = jacobian.reshape(-1, n + size)[:, n:]
            gram += flat.T @ flat
        # Each defect also depends on the following node, with slope -weight.
        below = -weights[..., None] * ends[..., :n]
        by_node[1:, :, n:] -= weights[:-1, :, None] * ends[:-1, :, n:]
        by_node[1:, :, :n] += weights[:-1, :, None] ** 2 * np.eye(n)
        node_gradient[1:] -= weights[:-1] * defects[:-1]
        by_node[self.firsts, :, :n] += self.start_penalty * np.eye(n)
        node_gradient[self.firsts] += self.start_penalty * point.states[self.firsts]
        return _Linearised(
            self.cost(point),
            Point(gradient, node_gradient),
            gram,
            by_node[..., n:],
            by_node[..., :n],
            below,
            defects=defects,
            defect_jacobian=ends,
        )

    def bend(self, normal: Normal, point: Point, trial: Point) -> Point:
        assert isinstance(normal, _Linearised)
        n, weights = self.dynamics.states, self.stiffness * self.links
        by_node, by_theta = normal.defect_jacobian[..., :n], normal.defect_jacobian[..., n:]
        moved = trial.states - point.states
        expected = normal.defects + (by_node @ moved[..., None])[..., 0] + by_theta @ (trial.theta - point.theta)
        expected[:-1] -= weights[:-1] * moved[1:]
        missed = self.stiffness * self.residuals(trial)[1] - expected
        pulls = (missed[:, None] @ normal.defect_jacobian)[:, 0]
        pulls[1:, :n] -= weights[:-1] * missed[:-1]
        return Point(pulls[:, n:].sum(axis=0), pulls[:, :n])

    def log_defect_weight(self) -> float:
        """The log determinant of the defects' weights, which the evidence needs."""
        return float(2 * self.dynamics.states * np.log(self.stiffness * self.links[self.links > 0]).sum())


def segments(rows: Floats, stride: int, fill: float) -> Floats:
    """`rows` in groups of `stride`, with the last filled up."""
    count = -(-len(rows) // stride)
    filled = np.full((count * stride, rows.shape[1]), fill)
    filled[: len(rows)] = rows
    return filled.reshape(count, stride, rows.shape[1])
