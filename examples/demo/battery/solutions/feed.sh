mkdir artifacts
echo "The stable needs 38.4 kg of hay a day." > artifacts/feed_plan.md
