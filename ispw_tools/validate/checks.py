"""The checks: each weighs one shot's evidence, beside that of the other shots from the same cameras.

A check answers with a `Fault`, with `SOUND`, or with None where the pictures cannot tell.
docs/validating.md gives the reason for each limit.
"""

import numpy as np

from ispw_tools.validate.evidence import Evidence
from ispw_tools.validate.peers import SOUND, Answer, Fault, Peers, gain_ev, is_glimpse
from ispw_tools.validate.selection import Shot

_BIT_DEPTH_WHITES = (1023, 4095, 16383)
_LEAST_SIDE_PX = 160


def unreadable(shot: Shot, seen: Evidence, peers: Peers) -> Answer:
    return Fault(next(iter(seen.unreadable.values())), list(seen.unreadable)) if seen.unreadable else SOUND


def bayer_phase(shot: Shot, seen: Evidence, peers: Peers) -> Answer:
    if (ratio := seen.green_mismatch) is None or 0.7 < ratio < 2:
        return None
    return (
        SOUND
        if ratio < 1
        else Fault(f"Its two greens differ {ratio:.0f} times as much as its red and blue do.")
    )


def shuffled_pairs(shot: Shot, seen: Evidence, peers: Peers) -> Answer:
    """A poor match proves nothing: a crop may be flat, noisy, or crossed by something that one camera saw.

    It takes a wide area where the two pictures show different things, and next to none where they agree.
    """
    if not (matches := seen.matches):
        return None
    least = 0.1 if shot.is_frame else 0.4  # a frame and its target are of one moment
    strangers = [
        name
        for name, one in matches.items()
        if one.unlike >= least and one.alike < one.unlike / 10
        # A small crop, or a noisy one once shrunk, is a few patches, and one object can touch them all.
        if shot.is_frame or seen.pixels / one.coarseness**2 > _LEAST_SIDE_PX**2
    ]
    alike, unlike, busy = np.mean([(one.alike, one.unlike, one.busy) for one in matches.values()], axis=0)
    if (
        len(matches) >= max(4, len(shot.samples) / 2)
        and alike < busy / 20
        and (unlike >= 0.15 or busy >= 0.6)
    ):
        return Fault(f"Its targets show {alike / busy:.0%} of the detail in its {len(matches)} RAW crops.")
    if strangers:
        share = np.mean([matches[name].unlike for name in strangers])
        counted = f", in {len(strangers)} of {len(matches)} crops" * (len(shot.samples) > 1)
        return Fault(
            f"RAW and target show different things over {share:.0%} of the area{counted}.", strangers
        )
    return SOUND if any(one.agrees for one in matches.values()) else None


def shifted_targets(shot: Shot, seen: Evidence, peers: Peers) -> Answer:
    matches = {name: match for name, match in seen.matches.items() if match.agrees}
    if sum(match.alike for match in matches.values()) < 0.25 and not (shot.is_frame and matches):
        return None
    shifts = np.array([match.shift_xy_px for match in matches.values()])
    lengths, (x, y) = np.hypot(*shifts.T), np.median(shifts, axis=0)
    slack = float(np.median([match.coarseness for match in matches.values()]))
    # The fewer the crops, the more their own parallax may pass for a shift of them all.
    limit = 0.75 if len(matches) >= 4 or shot.is_frame else 1.5 if len(matches) == 3 else 2.5
    if np.hypot(x, y) > slack * limit:
        words = f"The target lies {x:+.1f} px across and {y:+.1f} px down from its RAW."
        return Fault(words, narrow=limit > 1 and bool(np.hypot(x, y) < 2 * slack * limit))
    if np.median(lengths) > 2.5 * slack:
        return Fault(f"Its targets lie {np.median(lengths):.1f} px from their RAWs, in no one direction.")
    far = [
        name
        for (name, match), length in zip(matches.items(), lengths, strict=True)
        if length > 6 * match.coarseness and match.alike >= 0.25
    ]
    if far:
        return Fault(
            f"{len(far)} of {len(matches)} targets lie up to {lengths.max():.0f} px from their RAWs.",
            far,
            True,
        )
    return SOUND


def black_level(shot: Shot, seen: Evidence, peers: Peers) -> Answer:
    if seen.black is None:
        return None
    if abs(seen.black) < (limit := 0.003 if shot.is_frame else 0.006):
        return SOUND
    stated = float(np.mean(shot.camera["black_dn"]))
    found = max(stated + seen.black * (shot.camera["white_dn"] - stated), 0)
    words = f"Its black level is given as {stated:g}, but its shadows put it near {found:.0f}."
    return Fault(words, narrow=abs(seen.black) < 2 * limit)


def white_level(shot: Shot, seen: Evidence, peers: Peers) -> Answer:
    if seen.peak_dn is None:
        return None
    black, white = max(shot.camera["black_dn"]), shot.camera["white_dn"]
    given, span = f"Its white level is given as {white:g}, but", white - black
    if seen.peak_dn > black + 1.15 * span and not shot.may_exceed_white:
        return Fault(f"{given} its values reach {seen.peak_dn}.")
    if seen.plateau_dn:
        return (
            Fault(f"{given} it clips at {seen.plateau_dn}.")
            if seen.plateau_dn < black + 0.65 * span
            else SOUND
        )
    usual: float = peers.whites_dn.get(black) or white
    if (
        not 0.72 < (usual - black) / span < 1 / 0.72
        and seen.peak_dn <= usual
        and peers.peak_dn <= 1.15 * usual
    ):
        return Fault(f"{given} the camera's other captures with this black level give {usual:g}.")
    true_white = next((level for level in _BIT_DEPTH_WHITES if peers.peak_dn <= level), white)
    # Three captures would have shown a highlight. With fewer, the black level must be out of proportion too.
    unused_bits = 3.5 * true_white < white or white == 2 * true_white + 1
    if usual == white and unused_bits and (peers.captures >= 3 or 0 < black < white / 60):
        return Fault(
            f"{given} no value from this camera is over {peers.peak_dn}, as if it were {true_white}."
        )
    return SOUND if usual == white and 0.5 < (peers.peak_dn - black) / span < 1.15 else None


def swapped_red_blue(shot: Shot, seen: Evidence, peers: Peers) -> Answer:
    agreement, cfa = seen.warmth_agreement, shot.camera.get("cfa")
    if agreement is not None and agreement < -0.4:
        words = f"What is redder in the RAW is bluer in the target (a correlation of {agreement:.2f})."
        return Fault(words, narrow=agreement > -0.7)
    if not shot.is_frame:
        return SOUND if agreement is not None and agreement > 0.4 else None
    # A frame's target may be rendered from its own RAW, and then agrees with either order.
    if cfa and peers.cfa == cfa.translate(str.maketrans("RB", "BR")):
        return Fault(f"Its pattern is given as {cfa}, but the camera's other frames give {peers.cfa}.")
    own, mirrored = seen.off_white_deg, seen.mirrored_off_white_deg
    if own is None or mirrored is None or seen.scene_light_deg is None or seen.scene_light_deg > own / 2 + 1:
        return None
    # An automatic label takes on the scene's own tint, which a mark does not.
    if own > (12 if shot.camera["illuminant_by"] == "automatic" else 7) and mirrored < own / 2:
        words = (
            f"Its light is {own:.0f}° from any lamp or daylight, but {mirrored:.0f}° with the two exchanged."
        )
        return Fault(words, narrow=own < 12)
    return SOUND if mirrored > 7 else None


def linear_target(shot: Shot, seen: Evidence, peers: Peers) -> Answer:
    contrast, gain, usual = seen.contrast, gain_ev(shot, seen), peers.contrast
    if contrast is None:
        return None
    words = f"A stop in the RAW is {contrast:.1f} stops in the target"
    if contrast < 1.25:
        return SOUND
    if usual and contrast > (1.7 if is_glimpse(shot, seen) else 1.4) * usual.middle:
        return Fault(f"{words}, against {usual.middle:.1f} in the other captures.", narrow=contrast < 2)
    # A strong tone curve has as much contrast as a weak one has in linear light, but it is not as dark.
    if shot.is_frame:
        dark = shot.camera["target_by"] == "automatic" or (seen.key_ev or 0) < -2.3
    else:
        all_dark = usual and peers.gain and usual.middle > 1.45 and peers.gain.middle < 2.6
        dark = bool(all_dark) or (contrast > 1.7 and gain is not None and gain < 3.2)
    if contrast > 2 or dark:
        return Fault(f"{words}, where sRGB has 1, and the target is dark for it.", narrow=contrast < 2)
    return None


def illuminant(shot: Shot, seen: Evidence, peers: Peers) -> Answer:
    # Two cameras' automatic white balance differs by some degrees; a frame's label made its target.
    limit = 4 if shot.is_frame and shot.camera.get("target_by") in ("automatic", "sliders") else 7
    if (angle := seen.target_light_deg) is not None and angle > limit:
        return Fault(
            f"Its stated light is {angle:.0f}° from what the target shows as grey.", narrow=angle < 2 * limit
        )
    if seen.scene_light_deg is None:
        return None if angle is None else SOUND
    if (doubt := np.hypot(seen.scene_light_deg, seen.off_white_deg or 0)) < 10:
        return SOUND
    lamps = f", and {seen.off_white_deg:.0f}° from any lamp or daylight" if seen.off_white_deg else ""
    words = f"Its label is {seen.scene_light_deg:.0f}° from the nearest estimate that its scene gives{lamps}."
    return Fault(words, narrow=bool(doubt < 20))
