"""`trackseal key`: the signing key, and whose signatures count."""

from pathlib import Path
from typing import Annotated

import typer

from pipeline.cli.shell import (
    Group,
    command,
    current_context,
    current_settings,
    emit,
    emit_table,
    open_store,
)
from pipeline.events.errors import InputError
from pipeline.keys.keyring import new_key
from pipeline.keys.pem import PublicKey, read_private_key, read_public_keys

app = Group(help="Show, make, trust, rotate and revoke signing keys.")

KeyArgument = Annotated[str, typer.Argument(metavar="ID", help="As `trackseal key list` shows it.")]


@app.callback(invoke_without_command=True)
@command
def default() -> None:
    if current_context().invoked_subcommand is None:
        show()


@app.command()
def show(
    output: Annotated[Path | None, typer.Option("--output", "-o", help="Write it here.")] = None,
) -> None:
    """Print the public keys that `verify --trust` needs, the signing key first."""
    keys = current_settings().keyring()
    key_id = keys.signer.key_id.hex()
    pem = "".join(key.pem() for key in keys.public())
    if output:
        if output.exists() and output.samefile(keys.path):
            raise InputError(f"{output} is the signing key itself. Name another file.")
        output.write_text(pem)
    emit({"key_id": key_id, "public_pem": pem}, f"Wrote {output}." if output else pem.rstrip())


@app.command("list")
def list_keys() -> None:
    """List the keys that this store knows."""
    keys = current_settings().keyring().listing()
    emit_table(keys, ("id", lambda key: key.key_id), "state", "fingerprint", empty="No key yet.")


@app.command()
def new(file: Annotated[Path, typer.Argument(help="Where to put the private key.")]) -> None:
    """Make a signing key, for TRACKSEAL_KEY."""
    if not new_key(file):
        raise InputError(f"{file} exists, and a key is never overwritten. Name another file.")
    key = PublicKey(read_private_key(file).public_key())
    emit({"key_id": key.id, "public_pem": key.pem()}, f"Made key {key.id} in {file}.")


@app.command()
def trust(file: Annotated[Path, typer.Argument(metavar="PUBLIC.pem")]) -> None:
    """Count what the keys in a file sign, such as a worker's or another operator's."""
    keys = current_settings().keyring()
    for key in read_public_keys(file):
        keys.add(key)
        emit({"key_id": key.id}, f"Key {key.id} is trusted.")


@app.command()
def rotate() -> None:
    """Sign with a new key from now on. What the old one signed still verifies."""
    key_id = open_store().rotate_key()
    text = f"Key {key_id} signs from now on. Hand out `trackseal key show` again."
    emit({"key_id": key_id}, text)


@app.command()
def retire(key_id: KeyArgument) -> None:
    """Count what a key has signed so far, and nothing later."""
    open_store().retire_key(key_id)
    emit({"key_id": key_id}, f"Key {key_id} is retired.")


@app.command()
def revoke(
    key_id: KeyArgument, yes: Annotated[bool, typer.Option("--yes", help="Confirm it.")] = False
) -> None:
    """Count nothing that a key has ever signed."""
    if not yes:
        raise InputError(
            "All that a revoked key signed fails, and its tracks give no position. To keep that, "
            "use `trackseal key retire`. To revoke, add --yes."
        )
    current_settings().keyring().revoke(key_id)
    emit(
        {"key_id": key_id},
        f"Key {key_id} is revoked. Run `trackseal flush` to seal its tracks again.",
    )
