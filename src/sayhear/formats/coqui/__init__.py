"""Coqui TTS: Glow-TTS configs and checkpoints, and HiFi-GAN vocoders."""
