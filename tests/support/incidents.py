"""A small site with a near miss, and ways to look inside an incident file."""

import base64
import io
import json
import re

from PIL import Image

from pipeline import Observation, Policy
from pipeline.keys.pem import PublicKey
from tests.support.tracks import SIGNER, T0, S, legs

AT = T0 + 20 * S
MARKUP = '</script><img src="//example.invalid/x" onerror="document.title=1"><!-- $x'
PERSON = "<b>ada</b>"
SECRET = "ours-not"


def near_miss(store):
    """At 20 s the cart passes 0.5 m from the person, who was unobserved from 5 s to 12 s."""
    store.rules.add(f"stop {MARKUP}", state="e_stop=true")
    cart = legs((0, -20, 0), (40, 20, 0))
    store.write(
        Observation(track="cart", t_ns=t, x=x, y=y, state={"e_stop": t >= AT, "order": MARKUP})
        for t, x, y in cart.itertuples(index=False)
    )
    # In `map` the person walks up x = 0 and stands at y = -0.5 from 18 s on.
    person = legs((0, -11.5, 10), (18, -2.5, 10), (40, -2.5, 10), noise_m=0.01)
    person = person[(person.t_ns <= T0 + 5 * S) | (person.t_ns >= T0 + 12 * S)]
    store.write(person, track=PERSON, frame="uwb", policy=Policy(max_error_m=0.05))
    store.write([Observation(track=SECRET, t_ns=AT, x=77.125, y=1, state={"e_stop": True})])
    store.write([Observation(track=SECRET, t_ns=AT, x=76.125, y=0, frame=f"{SECRET}/odom")])
    store.flush()
    store.frames.add("uwb", to="map", rotate_degrees=90, shift_m=(10, 2), error_m=0.05)
    store.frames.add(f"{SECRET}/odom", to="map", rotate_degrees=0, shift_m=(1, 1))
    Image.new("L", (100, 60), 200).save(plan := io.BytesIO(), "PNG")
    store.maps.add(plan.getvalue(), frame="map", resolution_m=0.5, origin_m=(-25, -15))
    store.zones.add(f"zone {MARKUP}", box=(-2, -2, 2, 2), frame="map")
    for track, text in (("cart", MARKUP), (SECRET, f"{SECRET} said so")):
        store.label(track, text)
        store.annotate(track, text, start=AT, end=AT + S)


def public_pem(folder, signer=SIGNER):
    path = folder / f"{signer.key_id.hex()}.pem"
    path.write_text(PublicKey(signer.public_key).pem())
    return path


def text_of(page, name):
    return re.search(rf'<script id="{name}"[^>]*>([^<]*)</script>'.encode(), page)[1]


def bundle_in(page):
    return base64.b64decode(text_of(page, "bundle"))


def details_in(page):
    return json.loads(text_of(page, "details"))


def with_bundle(page, bundle):
    return page.replace(text_of(page, "bundle"), base64.b64encode(bundle))
