"""The same sentences and checkpoint, spoken by sayhear."""

import json
from pathlib import Path

import sayhear
from side_by_side.meter import Meter

meter = Meter()
voice = sayhear.load(meter.settings.checkpoint, device=meter.settings.device)
texts = json.loads(Path(meter.settings.config).read_text("utf-8"))["test_sentences"]
while True:
    meter.did(sum(len(voice.speak(text).samples) for text in texts) / voice.sample_rate)
