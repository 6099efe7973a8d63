"""The check for stray exposures. It blames a target, never a RAW: a dim RAW is something to learn from."""

import numpy as np

from ispw_tools.validate.evidence import Evidence
from ispw_tools.validate.peers import (
    SOUND,
    Answer,
    Fault,
    Peers,
    gain_ev,
    is_dim,
    is_glimpse,
    key_ev,
    metered_gain_ev,
)
from ispw_tools.validate.selection import Shot


def stray_exposure(shot: Shot, seen: Evidence, peers: Peers) -> Answer:
    gain, key = gain_ev(shot, seen), key_ev(shot, seen)
    if gain is None and seen.key_ev and not -7 < seen.key_ev < 2.45 and not is_glimpse(shot, seen):
        return Fault(f"The target is all but {'white' if seen.key_ev > 0 else 'black'}.", narrow=True)
    if shot.is_frame and key is not None:
        return _stray_finish(shot, seen, key, peers)
    # One frame may itself be the stray, so both must speak against the target, and in one direction.
    offs = np.array([step.measured_ev / peers.stop - step.stated_ev for step in seen.steps])
    limits = np.array([0.25 + 0.25 * abs(step.stated_ev) for step in seen.steps])
    if seen.steps and ((offs > limits).all() or (offs < -limits).all()):
        words = f"The photo is {_stops(offs.mean())} than the other frames of its bracket imply."
        return Fault(words, narrow=abs(offs.mean()) < 0.7)
    if gain is None or key is None:
        return None
    bracket = peers.brackets[shot.capture]
    if shot.ev != min(bracket, key=abs):
        return _stray_step(shot.ev, bracket)
    if not (peers.gain and peers.key):
        if (gain > 4.7 and key > 1.7 and not is_dim(seen)) or (gain < 2.1 and key < -1.2):
            return Fault(f"The target is {_stops(key)} than middle grey, and its RAW is not.", narrow=True)
        return None
    usual_gain, usual_key = peers.gain.middle, peers.key.middle
    if (usual_gain > 4.4 and usual_key > 1.3) or (usual_gain < 2.35 and usual_key < -0.7):
        return Fault(
            f"These cameras' targets are {_stops(usual_key)} than middle grey, and their RAWs are not."
        )

    off = gain - usual_gain
    odd_look = np.sign(off) * (key - usual_key)
    # An odd RAW is no fault. It leaves the target looking like the others, and the exposure tags tell of it.
    metered, usual_metered = metered_gain_ev(shot, seen), peers.metered_gain
    if metered is not None and usual_metered and usual_metered.spread < 0.15:
        unmetered = metered - usual_metered.middle
        if abs(unmetered) < 0.4 and odd_look < 1.2:
            return SOUND
        if usual_metered.captures >= 8 and abs(unmetered) > 0.7 and abs(off) > 0.5 and odd_look > 0:
            return Fault(f"The target is {_stops(unmetered)} than both cameras' exposure tags imply.")
    if is_dim(seen) and off > 0 and odd_look < 1.2:
        return None
    if is_glimpse(shot, seen):  # vignetting alone can put one crop a stop from another
        limit = max(1.5, 3.5 * peers.gain.spread)
    else:
        limit = 1.5 if peers.gain.captures >= 8 and peers.gain.spread > 0.5 else 1.05
    # Scenes differ far more in look than cameras do in gain, so the look counts for little.
    if abs(off) + 0.12 * odd_look > limit + 0.3 * abs(shot.ev):
        words = f"For what its RAW shows, the target is {_stops(off)} than the other captures'."
        return Fault(words, narrow=abs(off) < 1.5 * limit)
    return SOUND


def _stray_step(ev: float, bracket: dict[float, Evidence]) -> Answer:
    """Two exposures of one RAW differ by their stated stops, or by fewer where the tone curve flattens."""
    inner = min(
        (other for other in bracket if abs(other) <= abs(ev) and other != ev),
        key=lambda other: abs(other - ev),
    )
    (grey, key), (inner_grey, inner_key) = (
        (bracket[one].middle_grey_ev or 0, bracket[one].key_ev or 0) for one in (ev, inner)
    )
    steps = np.array([inner_grey - grey, key - inner_key])
    shares = steps / (ev - inner)
    if shares.max() < 0.2 or shares.min() > 1.3 + 0.3 / abs(ev - inner):
        return Fault(f"Its EV {ev:+g} target is {_stops(steps.mean())} than its EV {inner:+g} one.")
    return SOUND


def _stray_finish(shot: Shot, seen: Evidence, key: float, peers: Peers) -> Answer:
    """Tone mapping gives each frame its own gain, so only the results can be compared."""
    if seen.finish_ev is not None:
        if shot.camera["target_by"] == "automatic":
            words = f"The target is {_stops(seen.finish_ev)} than its sliders make it."
            return Fault(words) if abs(seen.finish_ev) > 0.6 else SOUND
        if abs(off := seen.finish_ev - (peers.finish.middle if peers.finish else 0)) > 1.25:
            return Fault(f"The target was finished {_stops(off)} than is usual here.", narrow=abs(off) < 2)
    elif peers.key and abs(off := key - peers.key.middle) > max(1.8, 3.5 * peers.key.spread):
        return Fault(f"The target is {_stops(off)} than the other frames'.", narrow=True)
    if peers.key and not -3 < peers.key.middle < 0.7:
        return Fault(f"The lit parts of these targets are {_stops(peers.key.middle)} than middle grey.")
    return SOUND if peers.key else None


def _stops(ev: float) -> str:
    return f"{abs(ev):.1f} stops {'brighter' if ev > 0 else 'darker'}"
