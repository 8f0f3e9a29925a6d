# Record a scripted player of a tiny game, clone it from the pixels, and let the clone play.
cp "$root/docs/examples/catch.py" .
run python catch.py record recordings
run pack-shards episodes recordings --out episodes
run shardline train policy --data episodes --run run --steps 400 --set log_every=100
run python catch.py play run
run shardline export run --out policy.onnx
