"""Record a scripted player of Pong, and score any player. Needs `pip install ale-py`.

python pong.py record FOLDER
python pong.py play random|teacher|RUN
"""

import sys
from itertools import count
from pathlib import Path

import numpy as np
from ale_py import ALEInterface, LoggerMode, roms

NAMES = ["stay", "up", "down"]
ALEInterface.setLoggerMode(LoggerMode.Error)


def game(seed, player):
    """Yields each step's frame, action and reward. Sticky actions make every seed differ."""
    atari = ALEInterface()
    atari.setInt("random_seed", seed)
    atari.setInt("frame_skip", 2)
    atari.setFloat("repeat_action_probability", 0.25)
    atari.loadROM(roms.get_rom_path("pong"))
    stay, _, up, down, *_ = atari.getMinimalActionSet()
    for _ in range(np.random.default_rng(seed).integers(30)):
        atari.act(stay)
    while not atari.game_over():
        frame = atari.getScreenGrayscale()
        action = player(frame, atari.getRAM())
        yield frame, action, atari.act([stay, up, down][action])


def teacher():
    """Reads the console's memory, and steers the coasting paddle to the ball."""
    last = 0

    def act(frame, memory):
        nonlocal last
        ball, paddle = int(memory[54]) or 115, int(memory[51])
        gap, last = ball - (paddle + 6 + paddle - last), paddle
        return 0 if abs(gap) <= 3 else 1 if gap < 0 else 2

    return act


def record(folder, steps=150_000):
    folder.mkdir()
    for seed in count():
        frames, actions, rewards = zip(*game(seed, teacher()), strict=True)
        names = np.array(NAMES)[list(actions)]
        np.savez_compressed(folder / f"{seed}.npz", frames=frames, actions=names, rewards=rewards)
        if (steps := steps - len(actions)) <= 0:
            return


def new_player(name, seed):
    if name == "teacher":
        return teacher()
    if name == "random":
        rng = np.random.default_rng(seed)
        return lambda frame, memory: rng.integers(len(NAMES))
    from shardline.training import Policy

    policy = Policy(name)
    return lambda frame, memory: NAMES.index(policy.act(frame).name)


def play(name):
    scores = []
    for seed in range(1000, 1010):  # None of these was recorded.
        scores.append(sum(reward for _, _, reward in game(seed, new_player(name, seed))))
        print(f"game {len(scores)}: {scores[-1]:+}", flush=True)
    print(f"mean: {np.mean(scores):+.1f}")


if __name__ == "__main__":
    record(Path(sys.argv[2])) if sys.argv[1] == "record" else play(sys.argv[2])
