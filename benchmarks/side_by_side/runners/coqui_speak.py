"""A config's test sentences, spoken by Coqui through Griffin-Lim."""

from side_by_side.meter import Meter
from side_by_side.runners.coqui_model import untrained_voice

meter = Meter()
model = untrained_voice(meter.settings.config, meter.settings.checkpoint).to(meter.settings.device)
while True:
    sounds = [model.synthesize(text, use_griffin_lim=True)["wav"] for text in model.config.test_sentences]
    meter.did(sum(map(len, sounds)) / model.ap.sample_rate)
