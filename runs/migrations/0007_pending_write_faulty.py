import django.db.models.deletion
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("runs", "0006_file_modes"),
    ]

    operations = [
        migrations.AddField(
            model_name="pendingwrite",
            name="faulty",
            field=models.ForeignKey(
                null=True, on_delete=django.db.models.deletion.PROTECT, related_name="+", to="runs.snapshot"
            ),
        ),
    ]
