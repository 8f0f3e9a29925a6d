"""A tiny game: steer a paddle under falling balls.

python catch.py record FOLDER
python catch.py play RUN
"""

import sys
from pathlib import Path

import numpy as np

SIZE, BALLS = 32, 10
MOVES = {"left": -2, "stay": 0, "right": 2}


def game(seed, player):
    """Yields each step's frame, action and reward. A catch is worth 1."""
    rng, paddle = np.random.default_rng(seed), SIZE // 2
    for _ in range(BALLS):
        ball = rng.integers(1, SIZE // 2) * 2
        for height in range(0, SIZE - 2, 2):
            frame = np.zeros((SIZE, SIZE, 3), np.uint8)
            frame[height : height + 2, ball - 1 : ball + 1] = (255, 200, 0)
            frame[-2:, paddle - 2 : paddle + 2] = (0, 200, 255)
            action = player(frame, ball - paddle)
            paddle = np.clip(paddle + MOVES[action], 2, SIZE - 2)
            yield frame, action, int(height == SIZE - 4 and abs(ball - paddle) <= 2)


def teacher(frame, gap):
    return "left" if gap < 0 else "right" if gap > 0 else "stay"


def record(folder, games=40):
    folder.mkdir()
    for seed in range(games):
        frames, actions, rewards = zip(*game(seed, teacher), strict=True)
        np.savez_compressed(folder / f"{seed}.npz", frames=frames, actions=actions, rewards=rewards)


def caught(player, reset=lambda: None):
    """The share of balls, in ten games that were not recorded."""
    total = 0
    for seed in range(1000, 1010):
        reset()
        total += sum(reward for _, _, reward in game(seed, player))
    return total / (10 * BALLS)


def play(run):
    from shardline.training import Policy

    policy, rng = Policy(run), np.random.default_rng(0)
    return {
        "random": caught(lambda frame, gap: rng.choice(list(MOVES))),
        "teacher": caught(teacher),
        "clone": caught(lambda frame, gap: policy.act(frame).name, policy.reset),
    }


if __name__ == "__main__":
    if sys.argv[1] == "record":
        record(Path(sys.argv[2]))
    else:
        for name, share in play(sys.argv[2]).items():
            print(f"{name} catches {share:.0%} of the balls")
